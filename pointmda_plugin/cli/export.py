"""`pointmda export`."""

from argparse import Namespace

from ..inference.export import export_model


def main(args: Namespace) -> None:
    path, error = export_model(args.checkpoint, args.out)
    print(f"Wrote {path}. In onnxruntime its logits are within {error:.1g} of torch's.")
