# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
x-gpu: &gpu
  build:
    args: {TORCH_INDEX: "https://pypi.org/simple"}
  environment:
    AMORTIX_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  server: *gpu
  worker: *gpu
