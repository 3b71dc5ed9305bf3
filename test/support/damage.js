// Finding things in a store's files, damaging them, and running the repair tools in this process.
import {
  closeSync,
  cpSync,
  existsSync,
  openSync,
  readdirSync,
  readFileSync,
  readSync,
  statSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { storedDocuments } from '../../dist/engine/api/bulk.js';
import { salvageStore } from '../../dist/engine/repair/salvage.js';
import { verifyStore } from '../../dist/engine/repair/verify.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { decodeFileHeader, FILE_HEADER_BYTES, saltOf } from '../../dist/format/file-header.js';
import { decodeFrameHeader, FRAME_HEADER_BYTES, frameLength } from '../../dist/format/log-frame.js';
import { decodeManifest } from '../../dist/format/manifest.js';
import { decodeRecordHeader, RecordHeader } from '../../dist/format/record.js';
import { ValueMap, valueMapBytes } from '../../dist/format/value-map.js';
import { decodeWitness } from '../../dist/format/witness.js';
import { unpaddedLength } from '../../dist/wal/log-padding.js';
import { strayFiles } from '../../dist/wal/folder/folder.js';
import { mergeStart } from '../../dist/wal/runs/run-merge.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import {
  logFile,
  runFile,
  segmentFile,
  valueFile,
  witnessFile,
} from '../../dist/wal/folder/store-files.js';
import { eventually } from './stall.js';
import { inStore, range, storePath } from './store.js';

const HANG_MS = 60_000;

/**
 * With the default cache, most of a short test's time goes to the garbage collector. Damage is
 * expected, so it is not printed as warnings.
 */
export const EXISTING = { create: false, cacheBytes: 64 * 1024, onError() {} };

/** A copy of a store. If that is open and idle, the copy is what `kill -9` would leave. */
export function copyOf(dir, triesLeft = 3) {
  const copy = storePath();
  try {
    cpSync(dir, copy, { recursive: true });
  } catch (error) {
    // Another thread may finish a rename or a removal while this one copies.
    if (error.code !== 'ENOENT' || triesLeft === 0) throw error;
    return copyOf(dir, triesLeft - 1);
  }
  return copy;
}

/** A store of one vBucket as `fill` leaves it, closed or else crashed, with its layout. */
export async function smallStore(fill, end = 'close', options = {}) {
  const original = storePath();
  const work = async (bucket, docs) => {
    await fill(bucket, docs, original);
    return end === 'crash' ? copyOf(original) : original;
  };
  const dir = await inStore(original, work, { vbuckets: 1, cacheBytes: 0, ...options });
  return { dir, ...layoutOf(dir) };
}

/** With this option of `open`, a collection gets a codebook from 20 samples. */
export const QUICK_TRAINING = { maxLogBytes: 320 * 1024 };

export function manifestOf(dir) {
  return decodeManifest(readFileSync(join(dir, 'manifest-a')), 'manifest-a');
}

/** A document that has a shape and some text in common with every other. */
export function order(number) {
  return {
    number,
    status: 'awaiting the warehouse',
    address: { street: `${number} Long Harbour Road` },
  };
}

/** Calls `write(index)` for 24 documents twice, and waits for the codebook that their collection then gets. */
export async function train(dir, write) {
  const count = () => manifestOf(dir).codebooks.length;
  const before = count();
  for (const index of range(48)) await write(index % 24);
  await eventually(() => count() > before, 'there is a codebook');
  // Writes use it once the whole save has ended.
  const isCoded = () => layoutOf(dir).records.at(-1).codebook === manifestOf(dir).codebookCeiling;
  for (let tries = 0; !isCoded(); tries++) {
    if (tries === 200) throw new Error('no write uses the codebook');
    await sleep(5 * tries);
    await write(0);
  }
}

/** Waits until no merge of runs is due and no file waits to be removed, so that a copy of the folder is whole. */
export function settled(dir) {
  return eventually(() => {
    const manifest = manifestOf(dir);
    return (
      mergeStart(manifest.runs) === undefined && strayFiles(nodeDisk, dir, manifest).length === 0
    );
  }, 'the store is idle');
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

/** Flips `count` bytes and writes no other, so that a store may have the file open and be appending to it. */
export function rot(dir, name, offset, count = 1) {
  const fd = openSync(join(dir, name), 'r+');
  const bytes = Buffer.alloc(count);
  readSync(fd, bytes, 0, count, offset);
  writeSync(
    fd,
    bytes.map((byte) => byte ^ 0xff),
    0,
    count,
    offset,
  );
  closeSync(fd);
}

/**
 * Where to damage a record of `layoutOf`: the arguments of `rot` after the folder. A head loses two
 * bytes, since a store can put one right by itself.
 */
export const PARTS = {
  head: ({ name, offset }) => [name, offset + 14, 2],
  key: ({ name, offset, headerLength }) => [name, offset + headerLength, 2],
  value: ({ name, valueAt, apart }) =>
    apart ? [apart.name, apart.offset + 9] : [name, valueAt + 9],
};

/** With this option of `open`, the scrubber goes round a small store about twenty times a second. */
export const QUICK_SCRUB = { scrubBytesPerSecond: 80 * 1024 ** 3 };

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

function valueFilesOf(dir, place, manifest) {
  return manifest.valueFiles.map((listed) => {
    const file = valueFile(place, listed);
    const name = file.path;
    if (listed.id === 0) return { ...listed, name, maps: [], offsetOf: (origin) => origin };
    const mapBytes = valueMapBytes(listed.count);
    const maps = [FILE_HEADER_BYTES, listed.length - mapBytes].map((offset) => ({
      name,
      offset,
      end: offset + mapBytes,
    }));
    const stored = readFileSync(join(dir, name)).subarray(maps[0].offset, maps[0].end);
    const map = ValueMap.decode(stored, saltOf(file));
    return { ...listed, name, maps, offsetOf: (origin) => map.offsetOf(origin) };
  });
}

/**
 * The frames and records of an undamaged store, each with its file's name, `offset` and `end`. A
 * record whose value is in a value file has that place as `apart`.
 */
export function layoutOf(dir) {
  const manifest = manifestOf(dir);
  const place = { folder: '', storeId: manifest.storeId };
  const valueFiles = valueFilesOf(dir, place, manifest);
  const frames = [];
  const records = [];
  const addRecords = (name, bytes, from, to) => {
    for (let offset = from; offset < to; offset = records.at(-1).end) {
      const header = new RecordHeader();
      if (!decodeRecordHeader(bytes, offset, header)) throw new Error(`${name} is damaged`);
      const valueAt = header.valueOffsetFrom(offset);
      const key = bytes.toString('utf8', offset + header.headerLength, offset + header.headLength);
      const file = valueFiles.find(({ generation }) => generation === header.valueGeneration);
      const apartAt = file?.offsetOf(header.valuePosition);
      const apart = file && {
        name: file.name,
        offset: apartAt,
        end: apartAt + header.valueLength,
        maps: file.maps,
      };
      records.push({ ...header, key, name, offset, valueAt, end: offset + header.length, apart });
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
  const runs = manifest.runs.map((run) => ({ ...run, name: runFile(place, run.id).path }));
  const witness = existsSync(join(dir, 'witness'))
    ? decodeWitness(
        readFileSync(join(dir, 'witness')).subarray(FILE_HEADER_BYTES),
        saltOf(witnessFile(place)),
      )
    : undefined;
  return { manifest, logs, frames, records, lastOf, runs, valueFiles, witness };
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
