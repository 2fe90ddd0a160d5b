//! The sandbox's own mounts. They keep names and modes out of reach, which Landlock does not cover.

use super::{step, sys};
use crate::proxy::confinement::names::{companions_of, is_data_file};
use crate::proxy::confinement::plan::Plan;
use crate::proxy::confinement::rules::{Access, Need, covers, is_above};
use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind, mount_bind_recursive,
};
use rustix::process::Pid;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Holds the empty file that covers others, until the terminals' file system goes there.
const STAGE: &str = "/dev/pts";
const EMPTY_FILE: &str = "/dev/pts/empty";
/// A covered folder shows these, empty, if it has them. A program that looks before it opens then leaves a refusal.
const STAND_INS: [&str; 7] = [
    "credentials",
    "config",
    "config.json",
    "hosts.yml",
    "application_default_credentials.json",
    "id_ed25519",
    "id_rsa",
];
const KERNEL_SETTINGS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];

/// Of two at one path, the later lies on top.
#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
enum Layer {
    ReadOnly,
    Cover,
    Fresh,
    /// The machine's own, from under another layer.
    Shown {
        is_writable: bool,
    },
}

/// Returns the root as it is outside. `outer` is the helper's id there.
pub fn arrange(plan: &Plan, outer: Pid) -> io::Result<OwnedFd> {
    step(
        "mount",
        rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC),
    )?;
    let machines_root = step("open_tree", copy_of(Path::new("/")))?;
    step(
        "mount /proc",
        mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None),
    )?;
    // Programs name files after their ids, and would all have the same few.
    let _ = std::fs::write("/proc/sys/kernel/ns_last_pid", outer.as_raw_nonzero().to_string());
    let layers = layers(plan);
    let is_shown = |layer: &Layer| matches!(layer, Layer::Shown { .. });
    let copies = layers.iter().map(|(path, layer)| is_shown(layer).then(|| copy_of(path)).transpose());
    let copies: Vec<_> = step("open_tree", copies.collect())?;
    step("mount", empty_folder(Path::new(STAGE)).and_then(|()| unreadable_file(Path::new(EMPTY_FILE))))?;
    step("mount_setattr", sys::make_read_only(Path::new(STAGE), false))?;
    let mut covered = Vec::new();
    for ((path, layer), copy) in layers.iter().zip(copies) {
        step(&format!("mount {}", path.display()), apply(path, *layer, copy, &mut covered))?;
    }
    // It may lie in a folder that the sandbox has a new one in place of.
    plan.program
        .iter()
        .flat_map(|program| &program.folder)
        .filter(|folder| is_in_fresh(plan, folder))
        .for_each(|folder| {
            let _ = std::fs::create_dir_all(folder);
        });
    for folder in covered {
        step("mount_setattr", sys::make_read_only(&folder, false))?;
    }
    step(
        "mount /dev/pts",
        mount("devpts", STAGE, "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666"),
    )?;
    let _ = mount_bind("/dev/pts/ptmx", "/dev/ptmx");
    Ok(machines_root)
}

fn is_in_fresh(plan: &Plan, folder: &Path) -> bool {
    plan.fresh.iter().any(|fresh| covers(fresh, folder))
}

fn layers(plan: &Plan) -> Vec<(PathBuf, Layer)> {
    let files = &plan.files;
    let user = rustix::process::geteuid().as_raw();
    let is_real = |path: &&PathBuf| path.exists() && path.canonicalize().is_ok_and(|real| real == **path);
    let is_users = |path: &&PathBuf| path.metadata().is_ok_and(|found| found.uid() == user);
    let mut layers: Vec<(PathBuf, Layer)> = Vec::new();
    if files.elsewhere < Access::Write {
        let entries = std::fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.path());
        let outermost = entries
            .filter(|path| is_real(&path) && !["/proc", "/dev"].iter().any(|own| path == Path::new(own)));
        layers.extend(outermost.map(|path| (path, Layer::ReadOnly)));
    }
    let guarded = files.read_only.iter().chain(&files.protected.sealed).filter(is_users).filter(is_real);
    let guarded = guarded.filter(|path| files.judge(path, Need::Write).is_err()).cloned();
    layers.extend(guarded.chain(KERNEL_SETTINGS.map(PathBuf::from)).map(|path| (path, Layer::ReadOnly)));
    layers.extend(files.unreadable().filter(is_real).map(|path| (path.clone(), Layer::Cover)));
    layers.extend(plan.fresh.iter().map(|path| (path.clone(), Layer::Fresh)));
    let writable =
        [&files.write, &files.allow, &files.code, &files.own].into_iter().flatten().chain(&files.package);
    let wanted = files.read.iter().map(|path| (path, false)).chain(writable.map(|path| (path, true)));
    let mut shown = Vec::new();
    // SQLite makes and removes files beside a database. The supervisor still judges each name in that folder.
    let databases = files.write.iter().filter(|file| !companions_of(file).is_empty());
    let databases = databases.filter(|file| !files.unreadable().any(|place| covers(place, file)));
    let their_folders: Vec<_> = databases
        .filter_map(|file| file.parent())
        .filter(|folder| !plan.fresh.iter().any(|fresh| fresh == folder))
        .collect();
    shown.extend(
        their_folders.iter().map(|folder| (folder.to_path_buf(), Layer::Shown { is_writable: true })),
    );
    let is_beside_database =
        |path: &Path| path.is_file() && path.parent().is_some_and(|folder| their_folders.contains(&folder));
    let needs_layer = |path: &PathBuf| {
        is_real(&path)
            && !plan.fresh.contains(path)
            && !(files.write.contains(path) && is_beside_database(path) && is_data_file(path))
    };
    for (path, is_writable) in wanted.filter(|(path, _)| needs_layer(path)) {
        // Of its code only data files are written, and those lie in folders.
        let is_writable = is_writable && (path.is_dir() || !files.code.contains(path));
        let is_in_way = |(other, layer): &(PathBuf, Layer)| match layer {
            Layer::ReadOnly => is_writable && covers(other, path),
            _ => is_above(other, path),
        };
        if layers.iter().any(is_in_way) && files.judge(path, Need::Read).is_ok() {
            shown.push((path.clone(), Layer::Shown { is_writable }));
        }
    }
    // What may be read within something that may be written needs no layer, which would take the writing away.
    let is_under_writable = |path: &Path| {
        shown.iter().any(|(other, layer)| *layer == Layer::Shown { is_writable: true } && covers(other, path))
    };
    let is_covered = |path: &Path| files.unreadable().any(|place| is_above(place, path));
    let kept = shown.iter().filter(|(path, layer)| {
        *layer == Layer::Shown { is_writable: true } || is_covered(path) || !is_under_writable(path)
    });
    layers.extend(kept.cloned());
    layers.sort();
    layers.dedup();
    layers
}

fn apply(path: &Path, layer: Layer, copy: Option<OwnedFd>, covered: &mut Vec<PathBuf>) -> io::Result<()> {
    match (layer, copy) {
        (Layer::Shown { is_writable }, Some(copy)) => {
            let is_folder = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&copy)?.st_mode).is_dir();
            std::fs::create_dir_all(path.parent().filter(|_| !is_folder).unwrap_or(path))?;
            if !path.exists() {
                std::fs::write(path, "")?;
            }
            rustix::mount::move_mount(&copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            if is_writable { Ok(()) } else { sys::make_read_only(path, true) }
        }
        (Layer::Fresh, _) => std::fs::create_dir_all(path).and_then(|()| empty_folder(path)),
        _ if !path.exists() => Ok(()),
        (Layer::Cover, _) if path.is_dir() => {
            let stand_ins: Vec<_> =
                STAND_INS.iter().map(|name| path.join(name)).filter(|file| file.is_file()).collect();
            empty_folder(path)?;
            covered.push(path.to_owned());
            stand_ins.into_iter().try_for_each(|file| unreadable_file(&file))
        }
        (Layer::Cover, _) => Ok(mount_bind(EMPTY_FILE, path)?),
        _ => mount_bind_recursive(path, path)
            .map_err(io::Error::from)
            .and_then(|()| sys::make_read_only(path, true)),
    }
}

fn unreadable_file(path: &Path) -> io::Result<()> {
    std::fs::File::options().write(true).create(true).truncate(true).mode(0o000).open(path).map(drop)
}

fn empty_folder(path: &Path) -> io::Result<()> {
    Ok(mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0700")?)
}

fn copy_of(path: &Path) -> Result<OwnedFd, rustix::io::Errno> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    rustix::mount::open_tree(CWD, path, flags)
}
