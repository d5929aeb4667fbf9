steps: 24000
batch_size: 320
learning_rate: 3e-3
weight_decay: 0.04
short_bias: 1.0
network: {width: 128, layers: 6, hidden: 208, components: 10, x_octaves: 7, value_octaves: 5}
