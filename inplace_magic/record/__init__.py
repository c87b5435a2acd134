"""The only code that looks at live tensors. It turns a run into a `Recording`."""
