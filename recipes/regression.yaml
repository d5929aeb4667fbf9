steps: 7000
batch_size: 24
short_bias: 1.0
network: {value_octaves: 1}
