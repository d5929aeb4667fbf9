steps: 14000
start_from: 5
seed: 6
batch_size: 192
shortest_row: 16
query_share: 0.75
short_bias: 1.8
buffer_share: 0.4
learning_rate: 0.00025
weight_decay: 0.0
warmup_steps: 100
network:
  layers: 5
  hidden: 96
  x_octaves: 3
  value_octaves: 2
  rows: true
  chain: true
