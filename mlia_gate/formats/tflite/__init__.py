"""Reading and editing TFLite files."""

# The remedy wherever a dense layer may not have a scale for each channel.
PER_TENSOR = (
    "Set `converter._experimental_disable_per_channel_quantization_for_dense_layers = True`."
)
