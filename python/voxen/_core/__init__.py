"""What the front ends share: devices, maps, and the operators as autograd functions."""
