steps: 30000
batch_size: 384
short_bias: 1.3
network: {layers: 5}
