// Loaded into a node, and from there into its worker thread. It makes the disk under the node's
// folder fail when `setDiskFault` says so, and keeps the journal from which `cutPower` works.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { constants } from 'node:os';
import threads from 'node:worker_threads';
import { DISK_FAULTS, journalOf } from '../faulty-disk.js';

const folder = new URL(import.meta.url).searchParams.get('folder');
const real = { ...fs };
/** The fault's place in DISK_FAULTS, and the shard that it strikes, or -1 for all. */
const state = threads.getEnvironmentData('disk') ?? new Int32Array(new SharedArrayBuffer(8));
const journal = real.openSync(journalOf(folder), 'a');
const files = new Map();

if (threads.isMainThread) {
  threads.setEnvironmentData('disk', state);
  threads.Worker = class extends threads.Worker {
    constructor(script, options) {
      super(script, { ...options, execArgv: ['--import', import.meta.url] });
    }
  };
  process.on('message', ({ fault, shard = -1 }) => state.set([DISK_FAULTS.indexOf(fault), shard]));
  process.channel?.unref();
}

function faultAt(path) {
  const within = state[1] === -1 ? folder : `${folder}/shard-${`${state[1]}`.padStart(2, '0')}`;
  return `${path}`.startsWith(within) ? DISK_FAULTS[state[0]] : 'none';
}

const faultOf = (fd) => faultAt(files.get(fd)?.path);
const note = (entry) => real.writeSync(journal, `${JSON.stringify(entry)}\n`);

function failure(code, syscall) {
  const error = new Error(`${code}: a planted fault, ${syscall}`);
  return Object.assign(error, { code, syscall, errno: -constants.errno[code] });
}

/** Notes how to undo a change to that stretch of the file. */
function noteChange(fd, position, length) {
  if (!files.has(fd)) return;
  const { ino, size } = real.fstatSync(fd);
  const old = Buffer.alloc(Math.max(0, Math.min(length, size - position)));
  real.readSync(fd, old, 0, old.length, position);
  note({ ino, size, position, old: old.toString('base64') });
}

function beforeWrite(fd, length, position) {
  const code = { 'write-errors': 'EIO', 'no-space': 'ENOSPC' }[faultOf(fd)];
  if (code !== undefined) throw failure(code, 'write');
  noteChange(fd, position, length);
}

/** Gives what to call once the sync has ended. It covers the changes that were noted before it began. */
function beforeSync(fd) {
  if (!files.has(fd)) return () => {};
  if (faultOf(fd) === 'sync-errors') throw failure('EIO', 'fdatasync');
  const entry = { ino: real.fstatSync(fd).ino, syncedTo: real.fstatSync(journal).size };
  return () => note(entry);
}

fs.openSync = (path, flags, mode) => {
  const { O_RDWR, O_TRUNC } = fs.constants;
  if (!`${path}`.startsWith(`${folder}/`) || !(flags & O_RDWR))
    return real.openSync(path, flags, mode);
  const isNew = !real.existsSync(path);
  const fd = real.openSync(path, flags & ~O_TRUNC, mode);
  files.set(fd, { path });
  // Its inode may have been another file's.
  if (isNew) note({ ino: real.fstatSync(fd).ino, syncedTo: real.fstatSync(journal).size });
  else if (flags & O_TRUNC) fs.ftruncateSync(fd, 0);
  return fd;
};

fs.closeSync = (fd) => {
  files.delete(fd);
  real.closeSync(fd);
};

fs.ftruncateSync = (fd, length) => {
  noteChange(fd, length, Infinity);
  real.ftruncateSync(fd, length);
};

fs.writeSync = (fd, ...rest) => {
  beforeWrite(fd, rest[2], rest[3]);
  return real.writeSync(fd, ...rest);
};

// Its symbols tell `promisify` what to call the results.
fs.write = Object.defineProperties((fd, ...rest) => {
  try {
    beforeWrite(fd, rest[2], rest[3]);
  } catch (error) {
    return setImmediate(rest.at(-1), error);
  }
  real.write(fd, ...rest);
}, Object.getOwnPropertyDescriptors(real.write));

fs.fdatasync = (fd, callback) => {
  if (faultOf(fd) === 'hangs') return setTimeout(fs.fdatasync, 20, fd, callback);
  try {
    const synced = beforeSync(fd);
    real.fdatasync(fd, (error) => {
      if (!error) synced();
      callback(error);
    });
  } catch (error) {
    setImmediate(callback, error);
  }
};

fs.fdatasyncSync = (fd) => {
  while (faultOf(fd) === 'hangs') Atomics.wait(state, 0, state[0], 20);
  const synced = beforeSync(fd);
  real.fdatasyncSync(fd);
  synced();
};

fs.statfsSync = (path) => {
  const stats = real.statfsSync(path);
  const freeBytes = { 'no-space': 0, 'nearly-full': 2 ** 24 }[faultAt(path)];
  return freeBytes === undefined ? stats : { ...stats, bavail: freeBytes / stats.bsize };
};

syncBuiltinESMExports();
