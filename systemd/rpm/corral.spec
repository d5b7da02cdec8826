# scripts/build-rpm gives this the staged files and the deb's scripts as its sources.
%global debug_package %{nil}
%global _build_id_links none
%global __os_install_post %{nil}

Name: corral
Version: %{corral_version}
Release: 1
Summary: Host for coding agents under one policy, sandbox and audit trail
License: MIT OR Apache-2.0
Group: Applications/System
Packager: %{?packager}%{!?packager:Corral <root@localhost>}
Requires: systemd >= 252, dbus, polkit
Requires(post,preun,postun): systemd
Recommends: ca-certificates

%description
Corral decides each tool call of a Claude Agent SDK or Claude Code agent from
a TOML policy, confines it with namespaces, Landlock and seccomp, and records
what it did. The Claude Code CLI is not part of this package.

%install
cp -a %{_sourcedir}/staged/. %{buildroot}
# Only Debian's zsh looks in vendor-completions.
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions
find %{buildroot} -path '*/share/doc' -prune -o -type f -printf '/%%P\n' >files

# Each scriptlet turns rpm's count of installed versions into dpkg's arguments, and goes on as the deb's script.
%post
if [ "$1" = 1 ]; then set -- configure; else set -- configure older; fi
%include %{_sourcedir}/postinst

%preun
if [ "$1" = 0 ]; then set -- remove; else set -- upgrade; fi
%include %{_sourcedir}/prerm

%postun
if [ "$1" = 0 ]; then set -- purge; else set -- upgrade; fi
%include %{_sourcedir}/postrm

%files -f files
%doc /usr/share/doc/corral
