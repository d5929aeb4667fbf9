steps: 12000
batch_size: 32
shortest_row: 24
query_share: 0.75
short_bias: 1.8
network: {value_octaves: 2}
