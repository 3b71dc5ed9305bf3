// Finding things in a store's files, damaging them, and running the repair tools in this process.
import { cpSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { storedDocuments } from '../../dist/engine/api/bulk.js';
import { salvageStore } from '../../dist/engine/repair/salvage.js';
import { verifyStore } from '../../dist/engine/repair/verify.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { decodeFileHeader, FILE_HEADER_BYTES, saltOf } from '../../dist/format/file-header.js';
import { decodeFrameHeader, FRAME_HEADER_BYTES, frameLength } from '../../dist/format/log-frame.js';
import { decodeManifest } from '../../dist/format/manifest.js';
import { decodeRecordHeader, RecordHeader } from '../../dist/format/record.js';
import { unpaddedLength } from '../../dist/wal/log-padding.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { logFile, segmentFile } from '../../dist/wal/folder/store-files.js';
import { inStore, storePath } from './store.js';

const HANG_MS = 60_000;

/**
 * With the default cache, most of a short test's time goes to the garbage collector. Damage is
 * expected, so it is not printed as warnings.
 */
export const EXISTING = { create: false, cacheBytes: 64 * 1024, onError() {} };

/** A copy of a store. If that is open and idle, the copy is what `kill -9` would leave. */
export function copyOf(dir) {
  const copy = storePath();
  cpSync(dir, copy, { recursive: true });
  return copy;
}

/** A store of one vBucket as `fill` leaves it, closed or else crashed, with its layout. */
export async function smallStore(fill, end = 'close') {
  const original = storePath();
  const work = async (bucket, docs) => {
    await fill(bucket, docs);
    return end === 'crash' ? copyOf(original) : original;
  };
  const dir = await inStore(original, work, { vbuckets: 1, cacheBytes: 0 });
  return { dir, ...layoutOf(dir) };
}

export function filesIn(dir) {
  const names = readdirSync(dir, { recursive: true }).sort();
  return names.filter((name) => statSync(join(dir, name)).isFile());
}

export function editFile(path, edit) {
  const bytes = readFileSync(path);
  edit(bytes);
  writeFileSync(path, bytes);
}

export function flipByte(path, offset, mask = 0xff) {
  editFile(path, (bytes) => (bytes[offset] ^= mask));
}

/** The real disk, except that 4 KiB from `offset` cannot be read in the files that match `name`. */
export function diskWithBadBlock(name, offset) {
  const paths = new Map();
  return {
    ...nodeDisk,
    open(path, mode) {
      const fd = nodeDisk.open(path, mode);
      paths.set(fd, path);
      return fd;
    },
    async readAsync(fd, into, position) {
      if (name.test(paths.get(fd)) && position < offset + 4096 && position + into.length > offset) {
        throw Object.assign(new Error('EIO'), { code: 'EIO', syscall: 'read' });
      }
      return nodeDisk.readAsync(fd, into, position);
    },
  };
}

/** The frames and records of an undamaged store, each with its file's name, `offset` and `end`. */
export function layoutOf(dir) {
  const manifest = decodeManifest(readFileSync(join(dir, 'manifest-a')), 'manifest-a');
  const place = { folder: '', storeId: manifest.storeId };
  const frames = [];
  const records = [];
  const addRecords = (name, bytes, from, to) => {
    for (let offset = from; offset < to; offset = records.at(-1).end) {
      const header = new RecordHeader();
      if (!decodeRecordHeader(bytes, offset, header)) throw new Error(`${name} is damaged`);
      const valueAt = header.valueOffsetFrom(offset);
      const key = bytes.toString('utf8', offset + header.headerLength, offset + header.headLength);
      records.push({ ...header, key, name, offset, valueAt, end: offset + header.length });
    }
  };
  manifest.segments.forEach(({ id, length }, vbucket) => {
    const { path } = segmentFile(place, vbucket, id);
    if (id !== 0) addRecords(path, readFileSync(join(dir, path)), FILE_HEADER_BYTES, length);
  });
  const logs = manifest.logs.map(({ generation, length }) => {
    const name = logFile(place, generation).path;
    const bytes = readFileSync(join(dir, name));
    const salt = saltOf(decodeFileHeader(bytes));
    const end = length || unpaddedLength(bytes);
    for (let at = FILE_HEADER_BYTES; at < end; at = frames.at(-1).end) {
      const header = decodeFrameHeader(bytes, at, salt);
      frames.push({ ...header, name, salt, end: at + frameLength(header) });
      const recordsAt = at + FRAME_HEADER_BYTES;
      addRecords(name, bytes, recordsAt, recordsAt + header.recordsLength);
    }
    return name;
  });
  const lastOf = (key) => records.findLast((record) => record.key === key);
  return { manifest, logs, frames, records, lastOf };
}

/** Fails if `promise` takes so long that it must have hung. */
export function withinDeadline(promise) {
  let timer;
  const hang = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error('it hung')), HANG_MS);
  });
  return Promise.race([promise, hang]).finally(() => clearTimeout(timer));
}

async function collect(run) {
  const found = { damage: [], note: [], lost: [], doubtful: [] };
  const totals = await run((each) => {
    found[each.type].push('key' in each ? `${each.collection}/${each.key}` : each);
  });
  return { ...found, totals };
}

export function verify(dir, disk = nodeDisk) {
  return collect((listener) => verifyStore(disk, dir, listener));
}

/** Also gives the new store's folder as `target`, and its `documents` by `scope.collection/key`. */
export async function salvage(dir, runtime = nodeRuntime()) {
  const target = storePath();
  const found = await collect((listener) => salvageStore(runtime, dir, target, listener));
  return { ...found, target, documents: await documentsOf(target) };
}

export function documentsOf(dir) {
  const read = async (bucket) => {
    const documents = new Map();
    for await (const { scope, collection, key, ...document } of storedDocuments(bucket)) {
      documents.set(`${scope}.${collection}/${key}`, document);
    }
    return documents;
  };
  return inStore(dir, read, EXISTING);
}
