steps: 42000
batch_size: 36
shortest_row: 20
query_share: 0.5
short_bias: 1.7
learning_rate: 0.003
network: {layers: 6, hidden: 96, x_octaves: 6, value_octaves: 4}
