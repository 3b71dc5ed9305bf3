// Each check of the runs with replicas can fail. The bugs are planted in messages, disks and calls.
import { DurabilityLevel, DurableWriteReCommitInProgressError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { dropCollection } from '../../dist/engine/store/index.js';
import {
  Mark,
  readRecordHeader,
  RecordHeader,
  RecordKind,
  RECORD_HEAD_BYTES_MAX,
  writeHead,
} from '../../dist/format/record.js';
import { decodePeerMessage, encodePeerMessage } from '../../dist/format/replication.js';
import { runReplicas } from '../../dist/test/harness/replicas/replicas-run.js';
import { Versions } from '../../dist/wal/manifest/versions.js';
import { emptyReport, inDisk, replaceMember, skipSyncOf } from '../support/simulated.js';

const SEEDS_MAX = 200;

/** Each of `changes` gives new fields for the messages of its name. */
const inMessages = (changes) => ({
  message(bytes) {
    const message = decodePeerMessage(bytes);
    const name = Object.keys(changes).find((each) => message[each]);
    if (name === undefined) return bytes;
    return encodePeerMessage({ [name]: { ...message[name], ...changes[name](message[name]) } });
  },
});

/** `change` alters the header of each record on its way to a replica's log, and may give it another value. */
const inRecords = (change) =>
  inMessages({
    records(message) {
      const bytes = Buffer.from(message.records);
      const records = [];
      for (let at = 0, header = new RecordHeader(); at < bytes.length;) {
        readRecordHeader(bytes, at, header);
        const key = bytes.subarray(at + header.headerLength, at + header.headLength);
        const value = bytes.subarray(at + header.headLength, (at += header.length));
        const given = change(header, value);
        const head = Buffer.alloc(RECORD_HEAD_BYTES_MAX);
        records.push(
          head.subarray(0, writeHead(header, key, 0, head, 0)),
          Buffer.isBuffer(given) ? given : value,
        );
      }
      return { records: Buffer.concat(records) };
    },
  });

/** `change` gives the codebooks that are really sent. */
function inCodebooks(change) {
  const inMessage = ({ codebooks }) => ({ codebooks: change(codebooks) });
  return inMessages({ start: inMessage, codebooks: inMessage });
}

/** Only a copy that has made a codebook while it was cut off has a reason to refuse another. */
function keepingOwnCodebooks() {
  const keepOwn = (stage) =>
    function (edit) {
      const ownFor = (theirs) =>
        this.current.codebooks.find(({ number }) => number === theirs.number);
      const codebooks = edit.codebooks?.map((theirs) => ownFor(theirs) ?? theirs);
      stage.call(this, codebooks === undefined ? edit : { ...edit, codebooks });
    };
  return { restore: replaceMember(Versions.prototype, 'stage', keepOwn) };
}

/** `replace` is given the real `upsert` and then its arguments. */
const inUpserts = (replace) => ({
  bucket(bucket) {
    const collectionOf = bucket.collection.bind(bucket);
    bucket.collection = (name) => {
      const [real, changed] = [collectionOf(name), collectionOf(name)];
      const upsert = Object.getPrototypeOf(real).upsert.bind(real);
      return Object.assign(changed, { upsert: (...args) => replace(upsert, ...args) });
    };
  },
});

/** `get` asks whether its own key waits to be committed again. Scans and exports list such keys. */
function hideRecommits(bucket) {
  storeOf(bucket).view.recommitsIn = () => [];
}

/** Scans are refused, so that the export is the first to go wrong. */
function refuseScans(bucket) {
  const scopeOf = bucket.scope.bind(bucket);
  const scan = () => Promise.reject(new DurableWriteReCommitInProgressError('planted'));
  bucket.scope = (scope) => ({
    collection: (name) => Object.assign(scopeOf(scope).collection(name), { scan }),
  });
}

const BUGS = {
  'a scan that passes over a write that waits for replicas': {
    finding: /^scan: .*waits for replicas/,
    mishaps: ['partition', 'blackout'],
    plant: () => ({ bucket: hideRecommits }),
  },
  'an export that passes over a write that waits for replicas': {
    finding: /^export: .*waits for replicas/,
    mishaps: ['partition', 'blackout'],
    plant: () => ({
      bucket: (bucket) => [hideRecommits, refuseScans].forEach((bug) => bug(bucket)),
    }),
  },
  'a Majority write that waits for no replica': {
    finding: /^durability: .*\(Majority, acknowledged/,
    mishaps: ['partition', 'failOver'],
    plant: () =>
      inUpserts((upsert, key, value, options) =>
        upsert(key, value, options.durabilityLevel === DurabilityLevel.Majority ? {} : options),
      ),
  },
  'a promotion that takes nothing from the survivors': {
    finding: /^durability: /,
    mishaps: ['partition', 'failOver'],
    plant: () =>
      inMessages({ position: ({ highSeqnos }) => ({ highSeqnos: highSeqnos.map(() => 0) }) }),
  },
  'an active copy that takes nothing back after a power cut': {
    finding: /^durability: .*was read after .*\(Majority, acknowledged/,
    mishaps: ['cutActivePower'],
    plant: () =>
      inMessages({ position: ({ highSeqnos }) => ({ highSeqnos: highSeqnos.map(() => 0) }) }),
  },
  'a rollback that the active copy does not hear of': {
    finding: /^durability: .*neither kept nor set aside/,
    mishaps: ['cutActivePower'],
    plant: () => inMessages({ ack: () => ({ setAside: [] }) }),
  },
  'a drop that waits for no replica': {
    finding: /^durability: (spring|autumn)/,
    mishaps: ['dropAndFailOver'],
    plant: () => ({
      bucket(bucket) {
        const manager = bucket.collections();
        manager.dropCollection = (name, scope) =>
          storeOf(bucket).changeCatalog((draft) => dropCollection(draft, scope, name));
        bucket.collections = () => manager;
      },
    }),
  },
  'a replica that reports a sync that it has not made': {
    finding: /^durability: .*\(PersistToMajority, acknowledged/,
    mishaps: ['blackout'],
    plant: () =>
      inMessages({
        records: () => ({ wantsSync: false }),
        ack: ({ receivedCommit }) => ({ persistedCommit: receivedCommit }),
      }),
  },
  'a replica that shows a write before its commit': {
    finding: /^no-invention: .*aborted/,
    mishaps: ['partition', 'mend'],
    plant() {
      // A commit comes without its value, and the replica would refuse it for lack of a prepare.
      const values = new Map();
      return inRecords((header, value) => {
        if (header.kind === RecordKind.PreparedMutation) {
          header.kind = RecordKind.Mutation;
          values.set(header.valueChecksum, value);
        } else if (header.isBorrowing && values.has(header.valueChecksum)) {
          header.ownValue();
          return values.get(header.valueChecksum);
        }
      });
    },
  },
  'an aborted write that takes effect': {
    finding: /^no-invention: .*aborted/,
    mishaps: ['partition'],
    plant: () =>
      inUpserts((upsert, key, value, options) =>
        upsert(key, value, options).catch(async (error) => {
          if (error.message.includes('was aborted')) await upsert(key, value);
          throw error;
        }),
      ),
  },
  'a replica that shows only the end of a batch': {
    finding: /^prefix: /,
    mishaps: ['mend'],
    plant: () =>
      inRecords((header) => {
        if (header.marks & Mark.BatchContinues) header.kind = RecordKind.Abort;
      }),
  },
  'a replica that follows an old epoch': {
    finding: /^fencing: /,
    mishaps: ['failOver'],
    plant() {
      let highest = 0;
      return inMessages({
        hello: ({ epoch }) => ({ epoch: (highest = Math.max(highest, epoch)) }),
      });
    },
  },
  'a replica with a CAS of its own': {
    finding: /^convergence: its documents/,
    mishaps: ['mend'],
    plant: () => inRecords((header) => (header.casNanos ^= 1)),
  },
  'a replica that loses expiries': {
    finding: /^convergence: its documents/,
    mishaps: ['mend'],
    plant: () => inRecords((header) => (header.expiry = 0)),
  },
  'a replica that counts an overwrite as a new document': {
    finding: /^index: .*stats\(\) says/,
    mishaps: ['mend'],
    plant: () => inRecords((header) => (header.replacedWeight = 0)),
  },
  'codebooks that are not sent': {
    finding: /^(corruption|index): .*codebook/,
    mishaps: ['trainApart'],
    plant: () => inCodebooks(() => []),
  },
  'a replica that keeps its own codebook under a number that the active copy has used': {
    finding: /^(corruption|no-invention|convergence): /,
    mishaps: ['trainApart'],
    plant: keepingOwnCodebooks,
  },
  'a replica with the names of a shape out of order': {
    finding: /^no-invention: .*which no call wrote/,
    mishaps: ['trainApart'],
    plant: () =>
      inCodebooks((codebooks) =>
        codebooks.map((each) => ({
          ...each,
          shapes: each.shapes.map(({ names }) => ({ names: names.toReversed() })),
        })),
      ),
  },
  'a replica whose dictionary differs in one byte': {
    finding: /^(no-invention|convergence|corruption): /,
    mishaps: ['trainApart'],
    plant: () =>
      inCodebooks((codebooks) =>
        codebooks.map((each) => {
          const dictionary = Buffer.from(each.dictionary);
          dictionary[dictionary.length >> 1] ^= 1;
          return { ...each, dictionary };
        }),
      ),
  },
  'a snapshot that reads no value file': {
    // The source sends no value that fails its checksum here and is intact in its files.
    finding: /^convergence: .* stays down/,
    mishaps: ['eraseReplica'],
    plant: () => ({
      jobInput: (name, input) => void (name === 'readPieces' && (input.valueFiles = [])),
    }),
  },
  'a skipped segment sync': {
    finding: /^corruption: /,
    mishaps: ['blackout'],
    plant: () => skipSyncOf(/\.seg$/),
  },
  'a leaked descriptor': {
    finding: /^liveness: left open/,
    mishaps: ['mend'],
    plant: () =>
      inDisk((disk) => ({ close: (fd) => disk.pathOf(fd).endsWith('.log') || disk.close(fd) })),
  },
};

for (const [name, { finding, mishaps, plant }] of Object.entries(BUGS)) {
  test(`it catches ${name}`, async () => {
    for (let seed = 1; seed <= SEEDS_MAX; seed++) {
      const overrides = { mishaps, tampering: plant() };
      const outcome = await runReplicas(seed, emptyReport(seed), overrides).catch((error) => error);
      overrides.tampering.restore?.();
      if (finding.test(`${outcome.invariant}: ${outcome.message}`)) return;
    }
    assert.unreachable(`${SEEDS_MAX} runs did not notice`);
  });
}

test('it finds nothing when the same wrappers change nothing', async () => {
  const tampering = {
    ...inRecords(() => {}),
    ...inUpserts((upsert, ...args) => upsert(...args)),
    ...inDisk(() => ({})),
  };
  const report = emptyReport(1);
  for (const seed of [1, 2, 3]) await runReplicas(seed, report, { tampering });
  assert.ok(report.replicas.durableWrites > 0);
});

test.run();
