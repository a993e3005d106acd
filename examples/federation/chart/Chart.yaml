# An ordinary chart, which knows nothing of the federation. Its templates are plain YAML, so that kubectl can apply them too.
apiVersion: v2
name: hello
version: 1.0.0
