steps: 30000
fused: true
batch_size: 40
shortest_row: 20
query_share: 0.75
short_bias: 1.6
learning_rate: 0.003
network: {layers: 5, hidden: 96, value_octaves: 3}
