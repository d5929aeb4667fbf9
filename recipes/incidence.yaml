steps: 5000
start_from: 1
seed: 5
batch_size: 48
shortest_row: 64
longest_row: 464
query_share: 0.6
short_bias: 1.3
learning_rate: 0.0007
warmup_steps: 100
network:
  layers: 5
  hidden: 160
  x_octaves: 4
  value_octaves: 1
  period: 7
  neighbours: 2
  window: [1, 2, 3, 4, 5, 6, 7, 14, 21, 28, 42, 63]
