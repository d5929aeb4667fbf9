steps: 14000
batch_size: 40
shortest_row: 16
query_share: 0.5
short_bias: 1.8
network: {value_octaves: 2, x_octaves: 4}
