"""`pointmda doctor`."""

from argparse import Namespace

from ..experiments import diagnosis


def main(args: Namespace) -> int:
    print(diagnosis.format_versions())
    failed = False
    for device in diagnosis.list_devices(args.device):
        checks = diagnosis.run_checks(device)
        failed |= any(any(reasons.values()) for reasons in checks.values())
        print(f"\n{diagnosis.format_report(device, checks)}")
    return int(failed)
