"""Keeps what a job has written out of a guard's imports. Python loads this before the guard's own code.

A directory that a job can write is searched last. The guard takes a module from there only if no job can change it, or
none has since the session's launch. A tool that the guard starts, such as a test runner, may load the job's code.
"""

import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader


def paths_in(variable):
    return [os.fsdecode(bytes.fromhex(path)) for path in os.environ.get(variable, "").split()]


WRITABLE = paths_in("CORRAL_GUARD_WRITABLE")
FIXED = paths_in("CORRAL_GUARD_FIXED")
LAUNCH = int(os.environ.get("CORRAL_GUARD_LAUNCH", "0"))
STANDARD_LIBRARY = os.path.realpath(os.path.dirname(os.__file__))


def is_below(path, trees):
    return any(path == tree or path.startswith(tree.rstrip("/") + "/") for tree in trees)


def is_installed(path):
    return is_below(path, [STANDARD_LIBRARY]) or not {"site-packages", "dist-packages"}.isdisjoint(path.split("/"))


def is_the_jobs(path):
    names = [os.path.abspath(path), os.path.realpath(path)]
    return any(is_below(name, WRITABLE) and not is_below(name, FIXED) for name in names)


def is_searched_last(directory):
    return is_the_jobs(directory) and not is_installed(os.path.realpath(directory))


def runs_a_tool():
    main = os.path.realpath(sys.argv[0])
    directory = os.path.dirname(main)
    if is_installed(main) or directory == os.path.realpath(os.path.join(sys.prefix, "bin")):
        return True
    return os.path.basename(directory) == "bin" and not is_below(main, WRITABLE)


def has_changed(path):
    """A link on the way counts too. No program can set the time at which an inode was changed."""
    changes = [os.stat(path).st_ctime_ns]
    path = os.path.abspath(path)
    while path != os.path.dirname(path):
        if os.path.islink(path) and is_below(path, WRITABLE):
            changes.append(os.lstat(path).st_ctime_ns)
        path = os.path.dirname(path)
    return max(changes) >= LAUNCH


def block(path):
    """The guard might catch an exception, and take it for a module that is optional."""
    message = "corral: permission denied to import %s, which a job can write and which has changed since the launch\n"
    os.write(2, os.fsencode(message % path))
    os._exit(126)


class UncachedLoader(SourceFileLoader):
    """A job can write `__pycache__` too."""

    def get_code(self, fullname):
        source = self.get_data(self.path)
        if is_the_jobs(self.path) and has_changed(self.path):
            block(self.path)
        return self.source_to_code(source, self.path)


def find_fixed_module(name, directories):
    """A package or a compiled module of the same name would win over it."""
    for directory in directories:
        path = os.path.join(os.path.realpath(directory), name.rpartition(".")[2] + ".py")
        if path in FIXED and os.path.isfile(path):
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, path)
    return None


class GuardFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        directories = [entry for entry in (sys.path if path is None else path) if isinstance(entry, str)]
        last = [directory for directory in directories if is_searched_last(directory)]
        if not last:
            return None
        first = [directory for directory in directories if directory not in last]
        spec = PathFinder.find_spec(name, first, target)
        if spec is not None and spec.origin is not None:
            return spec
        # The standard library tries the modules of other systems.
        if name in getattr(sys, "stdlib_module_names", ()):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        spec = find_fixed_module(name, last) or PathFinder.find_spec(name, first + last, target)
        if spec is None or spec.origin is None or runs_a_tool():
            return spec
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = UncachedLoader(name, spec.origin)
        elif not os.path.isfile(spec.origin) or has_changed(spec.origin):
            block(spec.origin)
        return spec


def install():
    sys.meta_path.insert(sys.meta_path.index(PathFinder), GuardFinder)
    # These were kept off the path until now.
    if getattr(sys.flags, "safe_path", False) and sys.argv[0] not in ("", "-", "-c", "-m"):
        sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
    sys.path.extend(os.path.abspath(directory) for directory in paths_in("CORRAL_GUARD_PYTHONPATH"))

    own = os.path.dirname(__file__)
    others = [directory for directory in sys.path if directory != own and not is_searched_last(directory)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.origin is not None:
        exec(spec.loader.get_code(spec.name), {"__name__": spec.name, "__file__": spec.origin})


install()
