//! Which system calls a job may make. A name that an architecture lacks is skipped there.
//!
//! A call in neither list fails with `ENOSYS`, as on an older kernel. That covers new calls, the x32 numbers, and
//! `clone3`, whose flags sit behind a pointer that no filter can read: C libraries then fall back to `clone`.
//! A call from another architecture, such as 32-bit x86, kills the process.

/// Calls that fail with `EPERM`.
pub struct Refusal {
    pub calls: &'static str,
    pub when: When,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for the reader, and a test keeps the manual in step"))]
    pub reason: &'static str,
}

/// A test on the low 32 bits of the argument with this index; the kernel ignores the high ones.
pub enum When {
    Always,
    AnyFlag(u8, &'static [libc::c_int]),
    OneOf(u8, &'static [u32]),
    NoneOf(u8, &'static [u32]),
}

const NAMESPACES: &[libc::c_int] = &[
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWUTS,
    libc::CLONE_NEWCGROUP,
];

const FAMILIES: &[u32] = &[libc::AF_UNIX as u32, libc::AF_INET as u32, libc::AF_INET6 as u32, libc::AF_NETLINK as u32];

/// The default, `ADDR_NO_RANDOMIZE` (sanitizers set it), and the query.
const PERSONALITIES: &[u32] = &[0, libc::ADDR_NO_RANDOMIZE as u32, u32::MAX];

pub const DEBUGGING: &str = "ptrace process_vm_readv process_vm_writev";

const fn always(calls: &'static str, reason: &'static str) -> Refusal {
    Refusal { calls, when: When::Always, reason }
}

pub const REFUSED: &[Refusal] = &[
    Refusal {
        calls: "clone unshare",
        when: When::AnyFlag(0, NAMESPACES),
        reason: "A new user namespace gives capabilities back, and opens kernel code meant for root",
    },
    Refusal {
        calls: "ioctl",
        when: When::OneOf(1, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32]),
        reason: "`TIOCSTI` and `TIOCLINUX` type into a terminal",
    },
    Refusal {
        calls: "socket socketpair",
        when: When::NoneOf(0, FAMILIES),
        reason: "Families other than Unix, IP and netlink, such as vsock, can ignore the network namespace",
    },
    Refusal {
        calls: "personality",
        when: When::NoneOf(0, PERSONALITIES),
        reason: "Other personalities make data executable or emulate old kernels",
    },
    always("setns", "Joins another namespace"),
    always(
        "mount umount2 pivot_root chroot open_tree open_tree_attr move_mount fsopen fsconfig fsmount fspick mount_setattr",
        "Would change the file tree, or lift a read-only mount",
    ),
    always("open_by_handle_at", "Opens a file without its path, past every mount"),
    always(DEBUGGING, "Reach into another process's memory. `permissions.debuggers` permits them"),
    always("process_madvise pidfd_getfd kcmp", "Reach into another process's memory or descriptors"),
    always("io_uring_setup io_uring_enter io_uring_register", "Operations on a ring bypass this filter"),
    always("bpf perf_event_open userfaultfd fanotify_init modify_ldt", "Large kernel surfaces that exploits rely on"),
    always("add_key request_key keyctl", "Keyrings are shared with the user's other processes"),
    always(
        "init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct syslog quotactl \
         quotactl_fd iopl ioperm vhangup settimeofday clock_settime sethostname setdomainname",
        "Administer the machine",
    ),
];

/// Calls that work, unless a refusal's test catches them.
pub const ALLOWED: &[&str] = &[
    // Descriptors
    "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range dup dup2 dup3 \
     fcntl flock pipe pipe2 sendfile splice tee vmsplice copy_file_range fsync fdatasync sync syncfs sync_file_range \
     fadvise64 readahead fallocate ftruncate cachestat io_setup io_destroy io_submit io_cancel io_getevents \
     io_pgetevents",
    // Files
    "open openat openat2 creat stat lstat fstat newfstatat fstatat statx statfs fstatfs access faccessat faccessat2 \
     getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir mknod mknodat rename renameat renameat2 link linkat \
     symlink symlinkat unlink unlinkat readlink readlinkat truncate chmod fchmod fchmodat fchmodat2 chown fchown \
     lchown fchownat umask utime utimes futimesat utimensat name_to_handle_at statmount listmount getxattr lgetxattr \
     fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat listxattr llistxattr flistxattr listxattrat \
     removexattr lremovexattr fremovexattr removexattrat",
    // Waiting
    "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd \
     eventfd2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch futex futex_wait futex_waitv futex_wake \
     futex_requeue set_robust_list get_robust_list pause restart_syscall",
    // Memory
    "brk mmap munmap mremap mprotect msync mincore madvise mlock mlock2 munlock mlockall munlockall mseal membarrier \
     memfd_create pkey_alloc pkey_free pkey_mprotect map_shadow_stack mbind get_mempolicy set_mempolicy",
    // Processes
    "fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid getpgrp setpgid getsid \
     setsid pidfd_open prctl arch_prctl set_tid_address rseq getrlimit setrlimit prlimit64 getrusage times \
     getpriority setpriority ioprio_get ioprio_set getcpu sched_yield sched_getaffinity sched_setaffinity \
     sched_getparam sched_setparam sched_getattr sched_setattr sched_getscheduler sched_setscheduler \
     sched_get_priority_max sched_get_priority_min sched_rr_get_interval uretprobe uprobe",
    // Identity. With one mapped id and no capability, none of these gains anything.
    "getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid setfsuid setgid setregid \
     setresgid setfsgid setgroups capget capset",
    // Signals
    "kill tkill tgkill pidfd_send_signal rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend \
     rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd signalfd4",
    // Time and the machine
    "time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep alarm getitimer setitimer timer_create \
     timer_delete timer_gettime timer_settime timer_getoverrun timerfd_create timerfd_gettime timerfd_settime uname \
     sysinfo getrandom",
    // Sockets
    "bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto sendmsg sendmmsg \
     recvfrom recvmsg recvmmsg",
    // Messages and shared memory, in the sandbox's own IPC namespace
    "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink \
     mq_timedsend mq_timedreceive mq_notify mq_getsetattr",
    // Confining oneself further
    "seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self",
];

/// When a call goes to the file broker.
#[derive(Clone, Copy, PartialEq)]
pub enum Brokered {
    Always,
    /// If the flags of `open`, in the argument with this index, may change something.
    Opening(u8),
    /// If its descriptor has one of the numbers that staged files are given.
    OnStagedFile,
    /// If it is a request of `ptrace` that begins to trace a thread.
    Attaching,
    /// Never: it fails with `ENOSYS`.
    Absent,
}

/// What differs in a sandbox with a file broker. Reading, and writing through a descriptor, never leave the kernel.
pub const BROKERED: &[(&str, Brokered)] = &[
    (
        "creat openat2 mkdir mkdirat rmdir mknod mknodat rename renameat renameat2 link linkat symlink symlinkat unlink \
         unlinkat truncate chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat \
         utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr bind listen",
        Brokered::Always,
    ),
    ("open", Brokered::Opening(1)),
    ("openat", Brokered::Opening(2)),
    ("close fstat newfstatat fstatat", Brokered::OnStagedFile),
    // Linux 6.13 added these, so programs do without them.
    ("setxattrat removexattrat", Brokered::Absent),
    // A program's own rules would not bind the broker, so it must not believe itself confined.
    ("landlock_create_ruleset landlock_add_rule landlock_restrict_self", Brokered::Absent),
];
