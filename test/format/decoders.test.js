// Every decoder is given garbage, and garbage that passes its checksums. It must return or throw a
// typed error, and never allocate by a length that it has not checked.
import { compressSync } from 'snappy';
import { CorruptionError, open, UnsupportedFormatError } from 'settledb';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { StoredRecord } from '../../dist/engine/store/index.js';
import { seal } from '../../dist/format/checksum.js';
import { Codebooks } from '../../dist/format/codec/codebook.js';
import { decodeFileHeader, FILE_HEADER_BYTES, saltOf } from '../../dist/format/file-header.js';
import { BODY_BYTES_MAX } from '../../dist/format/limits.js';
import { findFrameHeader, frameLength } from '../../dist/format/log-frame.js';
import {
  decodeCatalogChange,
  decodeManifest,
  encodeCatalogChange,
  encodeManifest,
} from '../../dist/format/manifest.js';
import { decodeBlock, decodeDirectory } from '../../dist/format/order/run-block.js';
import { PACKING_BYTES, sortKeyLength } from '../../dist/format/order/sort-key.js';
import { decodeRecordHeader, hasIntactValue } from '../../dist/format/record.js';
import { decodeIndexBlock, visitIndexBlock } from '../../dist/format/seqno-index.js';
import { decodeXattrs, encodeXattrs, inflateBody } from '../../dist/format/value.js';
import { mendFrame } from '../../dist/wal/frame-mender.js';
import { copyOf, EXISTING } from '../support/damage.js';
import { damageSubjects } from '../support/damage-subjects.js';
import {
  forgeLog,
  FORGERIES,
  resealFileHeader,
  resealFrame,
  resealRecord,
  scramble,
} from '../support/forgery.js';
import { runForgery, withAllocationLimit } from '../support/forgery-trial.js';
import { seeded } from '../support/seeded.js';
import { range, rejects } from '../support/store.js';

const INPUTS = 2000;
/** No input here is more than a few kilobytes. */
const ALLOCATION_BYTES_MAX = 64 * 1024;

const subject = (await damageSubjects()).find(({ name }) => name === 'closed, segments and log');
const fileOf = (name) => readFileSync(join(subject.dir, name));
const index = fileOf('segments/0000-1.idx');
const indexSalt = saltOf(decodeFileHeader(index));
const [frame] = subject.frames;
const codebooks = new Codebooks(() => subject.manifest.codebooks);
const [{ id: runId, directoryOffset }] = subject.manifest.runs;
const run = fileOf(`segments/keys-${runId}.run`);
const runSalt = saltOf(decodeFileHeader(run));
const runSaltAt = (offset) => (runSalt ^ offset) >>> 0;
const runDirectory = decodeDirectory(run.subarray(directoryOffset), runSalt, directoryOffset);

function holdsKeys(page) {
  for (const at of page?.starts ?? [])
    assert.ok(at + PACKING_BYTES + sortKeyLength(page.bytes, at) <= page.bytes.length);
  return page !== undefined;
}

/** `decode` returns whether it accepted the bytes. `reseal` needs 64 of them, or `resealedBytesMin`. */
const DECODERS = {
  'file header': {
    samples: [fileOf('manifest-a').subarray(0, 64)],
    reseal: resealFileHeader,
    decode: (bytes) => decodeFileHeader(bytes) !== undefined,
  },
  record: {
    samples: subject.records.map(({ name, offset, end }) => fileOf(name).subarray(offset, end)),
    reseal: (bytes) => resealRecord(bytes, 0),
    decode(bytes) {
      const record = new StoredRecord({ codebooks });
      if (!decodeRecordHeader(bytes, 0, record) || !hasIntactValue(bytes, 0, record)) return false;
      try {
        const { body, xattrs } = record.load(bytes, 0);
        assert.ok(Buffer.concat([...xattrs.values()]).length <= record.valueLength);
        return Buffer.isBuffer(body);
      } catch (error) {
        if (error instanceof CorruptionError) return false;
        throw error;
      }
    },
  },
  frame: {
    samples: [fileOf(frame.name).subarray(0, frame.end)],
    reseal: (bytes) => bytes.length >= 72 && resealFrame(bytes, frame.offset, frame.salt),
    decode(bytes) {
      const stored = findFrameHeader(bytes, 0, frame.salt);
      const { header } = mendFrame(bytes, frame.offset, frame.firstCommit, stored) ?? {};
      assert.ok(header === undefined || header.offset + frameLength(header) <= bytes.length);
      return header !== undefined;
    },
  },
  'index block': {
    samples: [index.subarray(FILE_HEADER_BYTES, FILE_HEADER_BYTES + index.readUInt32LE(36))],
    reseal: (bytes) => seal(bytes, 0, Math.min(bytes.length, bytes.readUInt32LE(4)), indexSalt),
    decode(bytes) {
      const block = decodeIndexBlock(bytes, indexSalt);
      const visit = ({ offset, length }) =>
        assert.ok(length > 0 && offset + length <= block.endOffset);
      return block && visitIndexBlock(block, visit) === block.endOffset;
    },
  },
  'block of keys': {
    samples: [run.subarray(FILE_HEADER_BYTES, runDirectory.offsets[1])],
    reseal: (bytes) => seal(bytes, 0, bytes.length, runSaltAt(FILE_HEADER_BYTES)),
    decode: (bytes) => holdsKeys(decodeBlock(bytes, runSalt, FILE_HEADER_BYTES)),
  },
  'directory of keys': {
    samples: [run.subarray(directoryOffset)],
    reseal: (bytes) => seal(bytes, 0, bytes.length, runSaltAt(directoryOffset)),
    resealedBytesMin: 5,
    decode: (bytes) => holdsKeys(decodeDirectory(bytes, runSalt, directoryOffset)),
  },
  manifest: {
    samples: [fileOf('manifest-a')],
    reseal(bytes) {
      resealFileHeader(bytes);
      seal(bytes, FILE_HEADER_BYTES, bytes.length);
    },
    decode(bytes) {
      try {
        const { segments, settings } = decodeManifest(bytes, 'manifest-a');
        assert.is(segments.length, settings.vbuckets);
        return true;
      } catch (error) {
        if (error instanceof CorruptionError || error instanceof UnsupportedFormatError)
          return false;
        throw error;
      }
    },
  },
  catalog: {
    samples: [
      encodeCatalogChange({ ...subject.manifest.catalog, droppedCollections: [8, 300], base: 1 }),
    ],
    decode: (bytes) =>
      decodeCatalogChange(bytes)?.scopes.every(({ collections }) => [...collections]),
  },
  'xattr section': {
    samples: [encodeXattrs(new Map(['a', '_sys'].map((name) => [name, Buffer.from('{"n":1}')])))],
    decode: (bytes) => decodeXattrs(bytes) !== undefined,
  },
  'compressed body': {
    samples: [compressSync(JSON.stringify(range(200).map((each) => ({ each }))))],
    decode: (bytes) => inflateBody(bytes) !== undefined,
  },
};

function garbage({ samples, reseal, resealedBytesMin = 64 }, random) {
  const sample = Buffer.from(random.pick(samples));
  const bytes = random.pick([
    () => random.bytes(random.below(200)),
    () => sample.subarray(0, random.below(sample.length)),
    () => scramble(sample, random),
    () => scramble(sample, random, 0, Math.min(sample.length, 80)),
  ])();
  if (bytes.length >= resealedBytesMin && random.below(4) > 0) reseal?.(bytes);
  return bytes;
}

for (const [name, decoder] of Object.entries(DECODERS)) {
  test(`${INPUTS} garbled inputs to the ${name} decoder`, () =>
    withAllocationLimit(ALLOCATION_BYTES_MAX, () => {
      const accepted = range(INPUTS).filter((seed) => {
        try {
          return decoder.decode(garbage(decoder, seeded(seed)));
        } catch (error) {
          throw new Error(`seed ${seed}: ${error.stack}`, { cause: error });
        }
      });
      // Both ways out are taken, so the garbage does get past the checksums.
      assert.ok(accepted.length > 0 && accepted.length < INPUTS, `${accepted.length} accepted`);
    }));
}

test('a compressed body is refused by the length that it claims', () => {
  assert.is(inflateBody(compressSync(Buffer.alloc(BODY_BYTES_MAX + 1))), undefined);
});

const OUT_OF_RANGE = {
  'an unknown durability level': (manifest) => (manifest.settings.durabilityLevel = 4),
  'a seqno of more than six bytes': (manifest) =>
    (manifest.segments[0].summary.highSeqno = 2 ** 48),
  'a next generation that is in use': (manifest) => manifest.nextGeneration--,
};

for (const [name, edit] of Object.entries(OUT_OF_RANGE)) {
  test(`a manifest with ${name} is malformed`, () => {
    const manifest = structuredClone(subject.manifest);
    edit(manifest);
    assert.throws(() => decodeManifest(encodeManifest(manifest), 'm'), /malformed manifest/);
  });
}

for (const [field, at] of Object.entries({ vBucket: -5, length: -1 })) {
  test(`a sealed directory with an impossible ${field} is damage`, async () => {
    const dir = copyOf(subject.dir);
    forgeLog(dir, subject, frame.name, (bytes) => (bytes[frame.end + at] = 0x7f));
    await rejects(open(dir, EXISTING), CorruptionError, 'CORRUPTION', frame.name);
  });
}

for (const kind of Object.keys(FORGERIES)) {
  test(`open, verify, salvage and inspect with ${kind} forged`, async () => {
    // A seed also picks the store, which may lack what is to be forged.
    let outcome;
    for (let seed = 2; seed < 30 && outcome === undefined; seed++)
      outcome = await runForgery(kind, seed);
    assert.type(outcome, 'string');
  });
}

test.run();
