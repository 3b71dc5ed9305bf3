// Garbage, and garbage that passes every checksum: what a bug or another program might write.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { checksum, seal, valueChecksum } from '../../dist/format/checksum.js';
import { decodeFileHeader, FILE_HEADER_BYTES, saltOf } from '../../dist/format/file-header.js';
import { FRAME_HEADER_BYTES } from '../../dist/format/log-frame.js';
import { encodeCodebooks, encodeManifest } from '../../dist/format/manifest.js';
import {
  LARGE_VALUE_BYTES_MIN,
  NO_VBUCKET,
  readRecordHeader,
  RECORD_BYTES_MIN,
  RECORD_HEAD_BYTES_MAX,
  RecordHeader,
} from '../../dist/format/record.js';
import { decodeDirectory } from '../../dist/format/order/run-block.js';
import { editFile, filesIn } from './damage.js';

const EDGES = [0, 1, 2, 5, 31, 33, 255, 1024, 0xffff, 2 ** 24, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 1];

/** Overwrites a few places in `bytes[from, to)`, often with a number at the edge of some range. */
export function scramble(bytes, random, from = 0, to = bytes.length) {
  for (let left = 1 + random.below(3); left > 0 && from < to; left--) {
    const edge = Buffer.alloc(4);
    edge.writeUInt32LE(random.pick(EDGES));
    const patch = random.pick([edge, edge.subarray(0, 1), random.bytes(1 + random.below(6))]);
    patch.copy(bytes.subarray(from + random.below(to - from), to));
  }
  return bytes;
}

export function resealFileHeader(bytes) {
  bytes.writeUInt32LE(checksum(bytes, 0, FILE_HEADER_BYTES - 4), FILE_HEADER_BYTES - 4);
}

/** Makes the checksums right for the lengths that the record now claims, as far as they fit. */
export function resealRecord(bytes, at) {
  if (at + RECORD_BYTES_MIN > bytes.length) return;
  const header = new RecordHeader();
  readRecordHeader(bytes, at, header);
  const valueAt = Math.min(bytes.length, at + header.headLength);
  const end = Math.min(bytes.length, valueAt + header.valueLength);
  if (!header.isApart) bytes.writeUInt32LE(valueChecksum(bytes, valueAt, end) >>> 0, at + 4);
  seal(bytes, at, valueAt);
}

/** Of a long record, only the start counts. */
function checksumOfRecords(bytes, recordsAt, directoryAt, end) {
  let [sum, from] = [0, recordsAt];
  for (let entryAt = directoryAt, at = recordsAt; entryAt + 6 <= end; entryAt += 6) {
    const length = bytes.readUInt32LE(entryAt + 2);
    if (at + length > directoryAt) break;
    if (length >= RECORD_HEAD_BYTES_MAX + LARGE_VALUE_BYTES_MIN) {
      sum = checksum(bytes, from, at + RECORD_HEAD_BYTES_MAX, sum);
      from = at + length;
    }
    at += length;
  }
  return checksum(bytes, from, directoryAt, sum);
}

export function resealFrame(bytes, at, salt) {
  const recordsAt = at + FRAME_HEADER_BYTES;
  const directoryAt = Math.min(bytes.length, recordsAt + bytes.readUInt32LE(at + 16));
  const end = Math.min(bytes.length, directoryAt + 6 * bytes.readUInt32LE(at + 20));
  bytes.writeUInt32LE(checksumOfRecords(bytes, recordsAt, directoryAt, end), at + 4);
  bytes.writeUInt32LE(checksum(bytes, directoryAt, end), at + 36);
  seal(bytes, at, recordsAt, salt);
}

/** Edits a log, and then mends the checksums and the links of all its frames. */
export function forgeLog(dir, { frames }, name, edit) {
  editFile(join(dir, name), (bytes) => {
    edit(bytes);
    for (const { offset, salt } of frames.filter((frame) => frame.name === name)) {
      bytes.writeUInt32LE(0, offset + 8);
      resealFrame(bytes, offset, salt);
    }
  });
}

function forgeRecord(dir, layout, record, random, [from, to]) {
  forgeLog(dir, layout, record.name, (bytes) => {
    scramble(bytes, random, from, to);
    resealRecord(bytes, record.offset);
  });
}

/** Edits one sealed part of a run: its directory, or its first block. */
export function forgeRun(dir, run, part, edit) {
  editFile(join(dir, run.name), (bytes) => {
    const salt = saltOf(decodeFileHeader(bytes));
    const { offsets } = decodeDirectory(
      bytes.subarray(run.directoryOffset),
      salt,
      run.directoryOffset,
    );
    const [at, end] = part === 'directory' ? [run.directoryOffset, run.length] : offsets;
    edit(bytes.subarray(at + 4, end));
    seal(bytes, at, end, (salt ^ at) >>> 0);
  });
}

export function writeManifests(dir, bytes) {
  for (const name of ['manifest-a', 'manifest-b']) writeFileSync(join(dir, name), bytes);
}

/** Every field in a tree of plain data, as its holder and its name. */
function fieldsOf(holder) {
  return Object.entries(holder ?? {}).flatMap(([name, value]) => [
    [holder, name],
    ...(typeof value === 'object' ? fieldsOf(value) : []),
  ]);
}

/** Each forges one structure of the store in `dir`, or returns false if the store has none. */
export const FORGERIES = {
  'a frame header'(dir, layout, random) {
    const { name, offset } = random.pick(layout.frames) ?? {};
    if (name === undefined) return false;
    const end = offset + FRAME_HEADER_BYTES;
    forgeLog(dir, layout, name, (bytes) => scramble(bytes, random, offset + 12, end));
  },
  'a frame directory'(dir, layout, random) {
    const { name, end, count } = random.pick(layout.frames) ?? {};
    if (name === undefined) return false;
    forgeLog(dir, layout, name, (bytes) => scramble(bytes, random, end - 6 * count, end));
  },
  'a record header'(dir, layout, random) {
    const record = random.pick(layout.records);
    forgeRecord(dir, layout, record, random, [record.offset + 8, record.valueAt]);
  },
  'a packed value'(dir, layout, random) {
    const isPacked = ({ datatype, coding, apart }) => (datatype > 1 || coding !== 0) && !apart;
    const record = random.pick(layout.records.filter(isPacked));
    const { valueAt, end } = record;
    forgeRecord(dir, layout, record, random, [valueAt, Math.min(end, valueAt + 16)]);
  },
  'a catalog'(dir, layout, random) {
    const record = layout.records.findLast(({ vbucket }) => vbucket === NO_VBUCKET);
    if (record === undefined) return false;
    forgeRecord(dir, layout, record, random, [record.valueAt, record.end]);
  },
  'an index block'(dir, layout, random) {
    const name = random.pick(filesIn(dir).filter((each) => each.endsWith('.idx')));
    if (name === undefined) return false;
    editFile(join(dir, name), (bytes) => {
      const at = FILE_HEADER_BYTES;
      const end = at + bytes.readUInt32LE(at + 4);
      scramble(bytes, random, at + 8, random.pick([end, Math.min(end, at + 48)]));
      seal(bytes, at, end, saltOf(decodeFileHeader(bytes)));
    });
  },
  'a run'(dir, layout, random) {
    const run = random.pick(layout.runs);
    if (run === undefined) return false;
    forgeRun(dir, run, random.pick(['block', 'directory']), (bytes) => scramble(bytes, random));
  },
  'a value map'(dir, layout, random) {
    const { name, offset, end } =
      random.pick(layout.valueFiles.filter(({ id }) => id !== 0))?.maps[0] ?? {};
    if (name === undefined) return false;
    editFile(join(dir, name), (bytes) => {
      seal(scramble(bytes, random, offset + 4, end), offset, end, saltOf(decodeFileHeader(bytes)));
    });
  },
  'a codebook'(dir, layout, random) {
    const manifest = structuredClone(layout.manifest);
    const codebook = random.pick(manifest.codebooks);
    if (codebook === undefined) return false;
    const { shapes, dictionary } = codebook;
    random.pick([
      () =>
        scramble(Buffer.from(dictionary.buffer, dictionary.byteOffset, dictionary.length), random),
      () => (codebook.dictionary = dictionary.subarray(random.below(dictionary.length))),
      () => shapes.reverse(),
      () => shapes.pop(),
      () => random.pick(shapes)?.names.push(random.pick(['__proto__', 'number', '"', ''])),
    ])();
    writeManifests(dir, encodeManifest(manifest));
    writeFileSync(join(dir, 'codebooks'), encodeCodebooks(manifest.storeId, manifest.codebooks));
  },
  'the witness'(dir, layout, random) {
    if (layout.witness === undefined) return false;
    editFile(join(dir, 'witness'), (bytes) => {
      const salt = saltOf(decodeFileHeader(bytes));
      seal(scramble(bytes, random, FILE_HEADER_BYTES + 4), FILE_HEADER_BYTES, bytes.length, salt);
    });
  },
  'a file header'(dir, layout, random) {
    editFile(
      join(dir, random.pick(filesIn(dir).filter((name) => !name.endsWith('lock')))),
      (bytes) => resealFileHeader(scramble(bytes, random, 8, FILE_HEADER_BYTES)),
    );
  },
  "the manifest's bytes"(dir, layout, random) {
    const bytes = readFileSync(join(dir, 'manifest-a'));
    seal(scramble(bytes, random, FILE_HEADER_BYTES), FILE_HEADER_BYTES, bytes.length);
    writeManifests(dir, bytes);
  },
  'a field of the manifest'(dir, layout, random) {
    const manifest = structuredClone(layout.manifest);
    const part = random.pick(Object.keys(manifest).filter((name) => name !== 'storeId'));
    const inner = typeof manifest[part] === 'object' ? fieldsOf(manifest[part]) : [];
    const [holder, name] = random.pick([[manifest, part], ...inner]);
    const old = holder[name];
    if (Array.isArray(old)) holder[name] = random.pick([[], old.slice(1), [...old, ...old]]);
    else if (typeof old === 'object') holder[name] = {};
    else if (typeof old === 'string') holder[name] = random.pick(['', '_default', 'a.b']);
    else holder[name] = random.pick([...EDGES, 2 ** 32, 2 ** 53, 2 ** 63]);
    writeManifests(dir, encodeManifest(manifest));
  },
};
