steps: 20000
batch_size: 320
learning_rate: 3e-3
weight_decay: 0.04
short_bias: 0.2
network: {width: 128, layers: 6, hidden: 208, x_octaves: 6, value_octaves: 2}
