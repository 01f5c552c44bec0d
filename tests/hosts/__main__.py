"""Boot and break systemd test hosts by hand. LAB is a folder of your choice, which gets the inventory, hosts.yml."""

import argparse
import sys

from tests.hosts import tree
from tests.hosts.host import Host
from tests.hosts.lab import Lab

ACTIONS = {"stop": Host.stop, "reboot": Host.reboot, "cut": Host.cut_link, "mend": Host.mend_link}


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.hosts", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name, text, hosts=None):
        sub = commands.add_parser(name, help=text)
        sub.add_argument("lab", metavar="LAB", type=Lab)
        if hosts:
            sub.add_argument("hosts", metavar="HOST", nargs=hosts)
        return sub

    commands.add_parser("build", help="build the trees now, rather than at the first boot")
    up = command("up", "create and boot hosts", "+")
    up.add_argument("--bare", action="append", default=[], metavar="HOST", help="pre-install no OS packages on it")
    command("run", "run a command on a host as root", 1).add_argument("argv", nargs=argparse.REMAINDER)
    command("stop", "cut the power", "+")
    command("reboot", "cut the power and boot again", "+")
    command("cut", "cut the link", "+")
    command("mend", "restore the link", "+")
    command("down", "stop and delete all hosts of the lab")
    return parser.parse_args()


def main():
    args = parse()
    if reason := tree.why_unavailable():
        sys.exit(reason)
    if args.command == "build":
        print(tree.bare_tree(), tree.stocked_tree(), tree.python_tree(), sep="\n")
    elif args.command == "up":
        args.lab.up(args.hosts, args.bare)
        print(args.lab.inventory)
    elif args.command == "down":
        args.lab.down()
    elif unknown := set(args.hosts) - set(args.lab.hosts):
        sys.exit(f"{args.lab.folder} has no host {', '.join(unknown)}")
    elif args.command == "run":
        print(args.lab[args.hosts[0]].run(*args.argv), end="")
    else:
        for name in args.hosts:
            ACTIONS[args.command](args.lab[name])


try:
    main()
except (RuntimeError, TimeoutError) as error:
    sys.exit(str(error))
