steps: 6000
batch_size: 384
network: {layers: 3, value_octaves: 2, x_octaves: 1}
