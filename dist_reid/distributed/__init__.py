"""The only user of torch.distributed."""
