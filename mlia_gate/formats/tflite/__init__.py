"""Reading and editing TFLite files."""

# Settings of the converter, which both engines and rules advise.
NO_SPARSITY = "Convert without `tf.lite.Optimize.EXPERIMENTAL_SPARSITY`."
PER_TENSOR = (
    "Set `converter._experimental_disable_per_channel_quantization_for_dense_layers = True`."
)
