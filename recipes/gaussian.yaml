steps: 18000
restart_at: 11000
start_from: 2
batch_size: 192
shortest_row: 16
query_share: 0.5
short_bias: 2.0
learning_rate: 0.0008
weight_decay: 0.005
network: {width: 48, heads: 3, hidden: 64, layers: 3, value_octaves: 1, x_octaves: 1}
