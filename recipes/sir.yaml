steps: 12000
batch_size: 384
short_bias: 1.5
network: {layers: 4, value_octaves: 3}
