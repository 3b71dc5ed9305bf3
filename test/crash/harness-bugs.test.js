// The harness can fail: each bug is planted around the engine, which is left as it ships.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { KeyProbe } from '../../dist/engine/store/index.js';
import { Codebook } from '../../dist/format/codec/codebook.js';
import { Violation } from '../../dist/test/harness/violation.js';
import { Versions } from '../../dist/wal/manifest/versions.js';
import { WitnessWriter } from '../../dist/wal/witness.js';
import {
  emptyReport,
  inDisk,
  runBuiltIn,
  replaceMember,
  skipSyncOf,
} from '../support/simulated.js';
import { TRANSACTION_BUGS } from '../support/transaction-bugs.js';

const SEEDS_MAX = 19;
const SHORT_LOG = {
  collections: ['shop.sessions'],
  waitIfBusy: true,
  vbuckets: 2,
  cacheBytes: 4096,
  maxLogBytes: 8192,
};
const ONLY_THE_LOG = {
  options: { ...SHORT_LOG, maxLogBytes: 1 << 24 },
  durableShare: 0.9,
  operations: ['upsert'],
};

const skipDirectorySyncOf = (name) =>
  inDisk((disk) => ({
    syncDirectory: async (path) => void (name.test(path) || (await disk.syncDirectory(path))),
  }));

/** `methodsFor(collection)` replaces methods of every collection. */
const inCollections = (methodsFor) => ({
  bucket(bucket) {
    const realScope = bucket.scope.bind(bucket);
    bucket.scope = (scope) => ({
      collection(name) {
        const real = () => realScope(scope).collection(name);
        return Object.assign(real(), methodsFor(real()));
      },
    });
  },
});

function batchOfSeparateWrites() {
  const writes = [];
  return {
    upsert(collection, id, body, own) {
      writes.push((options) => collection.upsert(id, body, { ...own, ...options }));
    },
    async commit(options) {
      const results = [];
      for (const write of writes) results.push(await write(options));
      return results;
    },
  };
}

/** `change(options)` gives the options that the feed really gets. */
const inFeeds = (change) => ({
  bucket(bucket) {
    const changes = bucket.changes.bind(bucket);
    bucket.changes = (options) => changes({ ...options, ...change(options) });
  },
});

/** `change(results, options)` gives what a scan really yields. */
const inScans = (change) =>
  inCollections((real) => ({
    scan: async (type, options) => change(await real.scan(type, options), options),
  }));

/** `change` alters what each job of this name is given, or gives. */
const inJobInput = (job, change) => ({ jobInput: (name, input) => name === job && change(input) });
const inJobOutput = (job, change) => ({
  jobOutput: (name, output) => name === job && change(output),
});

const CODEBOOKS = { stocked: '_default._default/', operations: ['restock', 'upsert', 'readJson'] };
const LARGE_VALUES = { largeShare: 0.7, operations: ['upsert', 'upsert', 'upsert', 'compact'] };
const KEYS_COME_AND_GO = { operations: ['upsert', 'upsert', 'remove', 'checkpoint'] };

const BUGS = [
  {
    name: 'a codebook that is used before it is saved',
    replaces: [
      Versions.prototype,
      'saved',
      (saved) =>
        function () {
          return { ...saved.call(this), codebooks: this.current.codebooks };
        },
    ],
    plan: {
      ...CODEBOOKS,
      writers: 8,
      idleShare: 0,
      options: { ...SHORT_LOG, maxLogBytes: 1 << 18 },
    },
    points: 20,
    breaks: ['corruption'],
    message: /codebook/,
  },
  {
    name: 'shapes that are decoded with two names swapped',
    replaces: [
      Codebook.prototype,
      'unshape',
      (unshape) =>
        function (...args) {
          const [first, second, ...rest] = Object.entries(unshape.apply(this, args));
          return Object.fromEntries([second, first, ...rest]);
        },
    ],
    plan: CODEBOOKS,
    breaks: ['no-invention'],
  },
  {
    name: 'a dictionary that changes once it has been used',
    replaces: [
      Versions.prototype,
      'stage',
      (stage) =>
        function (edit) {
          const isStale = edit.checkpointedCommit !== undefined;
          const codebooks = this.current.codebooks.map((each) => ({
            ...each,
            dictionary: Buffer.from(each.dictionary).reverse(),
          }));
          stage.call(this, isStale ? { ...edit, codebooks } : edit);
        },
    ],
    plan: CODEBOOKS,
    breaks: ['no-invention', 'corruption', 'liveness'],
  },
  {
    name: 'spare codebooks that are never put in place',
    tampering: inDisk((disk) => ({
      rename: (from, to) => (to.endsWith('codebooks') ? disk.remove(from) : disk.rename(from, to)),
    })),
    plan: CODEBOOKS,
    breaks: ['index'],
    message: /spare codebooks/,
  },
  {
    name: 'a run that is not synced',
    tampering: skipSyncOf(/\.run$/),
    breaks: ['removal', 'index'],
    message: /\.run, with 0 synced/,
  },
  {
    name: 'a checkpoint that leaves removals out of its run',
    tampering: inJobInput('writeCheckpoint', ({ run }) => run && (run.keepsRemovals = false)),
    plan: KEYS_COME_AND_GO,
    breaks: ['scan', 'index'],
    message: /one of ids|the runs have/,
  },
  {
    name: 'a merge that leaves a run out',
    tampering: inJobInput('mergeRuns', ({ runs }) => runs.shift()),
    plan: KEYS_COME_AND_GO,
    breaks: ['scan', 'index'],
  },
  {
    name: 'a rebuild of runs that leaves a vBucket out',
    tampering: inJobInput('rebuildRun', ({ from }) => from.vbucket++),
    breaks: ['scan'],
  },
  {
    name: 'a value file that is not synced',
    tampering: skipSyncOf(/\.val$/),
    plan: LARGE_VALUES,
    breaks: ['removal', 'index'],
    message: /\.val, with 0 synced/,
  },
  {
    name: 'a value file that is removed while records point at it',
    tampering: inJobOutput('surveyValues', (used) => used.delete(Math.max(...used.keys()))),
    plan: LARGE_VALUES,
    breaks: ['corruption'],
  },
  {
    name: 'a generation that is removed though it is kept for its values',
    tampering: inJobOutput('writeCheckpoint', (done) => {
      done.valueFiles = done.valueFiles.filter(({ id }) => id !== 0);
    }),
    plan: { ...LARGE_VALUES, writers: 1 },
    breaks: ['corruption'],
  },
  {
    name: 'a witness that claims more than is synced',
    replaces: [
      WitnessWriter.prototype,
      'note',
      (note) =>
        function (version, durableCommit) {
          note.call(this, version, durableCommit + 1);
        },
    ],
    plan: ONLY_THE_LOG,
    breaks: ['corruption', 'index'],
  },
  {
    name: 'a witness that is never written',
    replaces: [WitnessWriter.prototype, 'note', () => () => {}],
    plan: ONLY_THE_LOG,
    calls: 10,
    points: Infinity,
    breaks: ['corruption'],
    message: /with no error/,
  },
  {
    name: 'keys that are told apart by their hash alone',
    replaces: [KeyProbe.prototype, 'isKeyOf', () => () => true],
    plan: { operations: ['upsert', 'read'] },
    breaks: ['no-invention', 'durability'],
    message: /win:0959/,
  },
  {
    name: 'a scan that leaves out its last key',
    tampering: inScans((results) => results.slice(0, -1)),
    breaks: ['scan'],
    message: /and the scan gave nothing/,
  },
  {
    name: 'a scan of ids that leaves out a key',
    tampering: inScans((results, { idsOnly }) => results.slice(idsOnly ? 1 : 0)),
    breaks: ['scan'],
    message: /and one of ids/,
  },
  {
    name: 'a scan that is out of order',
    tampering: inScans((results) => results.reverse()),
    breaks: ['scan'],
    message: /twice or out of order/,
  },
  {
    name: 'an export that cuts a value short',
    tampering: {
      // Only an export fetches the documents that a walk has found.
      bucket(bucket) {
        const { view } = storeOf(bucket);
        const [start, fetch] = [view.walk.bind(view), view.fetch.bind(view)];
        let walked;
        view.walk = (isWanted) => {
          const walk = start(isWanted);
          const next = walk.next.bind(walk);
          return Object.assign(walk, { next: () => (walked = next()) });
        };
        const cut = ({ body, datatype, xattrs, flags, expiry }) => ({
          value: body,
          valueAt: 1,
          valueLength: body.length - 1,
          coding: 0,
          datatype,
          xattrs,
          flags,
          expiry,
        });
        view.fetch = (found, use) =>
          fetch(found, found === walked ? (record) => use(cut(record)) : use);
      },
    },
    plan: { operations: ['upsert'] },
    breaks: ['export'],
    message: /and the export gave \{/,
  },
  {
    name: 'a feed that resumes with a gap',
    tampering: inFeeds(({ since }) => ({ since: since && 'now' })),
    plan: { followsFeed: true },
    breaks: ['feed'],
    message: /and the consumer has/,
  },
  {
    name: 'a feed that resumes with a repeat',
    tampering: inFeeds(() => ({ since: undefined })),
    plan: { followsFeed: true },
    breaks: ['feed'],
    message: /twice or out of order/,
  },
  {
    name: 'a log that is synced only when it is made',
    tampering: inDisk((disk) => ({
      sync: async (fd) =>
        void ((disk.pathOf(fd).endsWith('.log') && disk.size(fd) > 32) || (await disk.sync(fd))),
    })),
    plan: ONLY_THE_LOG,
    breaks: ['durability', 'index', 'corruption', 'removal'],
  },
  { name: 'a skipped segment sync', tampering: skipSyncOf(/\.seg$/), breaks: ['removal'] },
  { name: 'a skipped manifest sync', tampering: skipSyncOf(/manifest/), breaks: ['corruption'] },
  {
    name: "a skipped sync of the store's folder",
    tampering: skipDirectorySyncOf(/store$/),
    breaks: ['convergence', 'durability', 'removal', 'corruption'],
  },
  {
    name: "a skipped sync of the segments' folder",
    tampering: skipDirectorySyncOf(/segments$/),
    breaks: ['removal'],
  },
  {
    name: 'a sync that fails silently',
    tampering: inDisk((disk) => ({ sync: (fd) => disk.sync(fd).catch(() => {}) })),
    fault: { error: 'EIO', only: 'sync', after: 20, count: 3 },
    breaks: ['corruption', 'durability', 'removal'],
  },
  {
    name: 'a failed sync that is tried again',
    tampering: inDisk((disk) => ({ sync: (fd) => disk.sync(fd).catch(() => disk.sync(fd)) })),
    plan: ONLY_THE_LOG,
    fault: { error: 'EIO', only: 'sync', after: 5, count: 1 },
    breaks: ['corruption', 'durability'],
  },
  {
    name: 'a short write taken for a whole one',
    tampering: inDisk((disk) => ({
      write: (fd, from, at, length, position) => (
        disk.write(fd, from, at, length, position),
        length
      ),
    })),
    breaks: ['corruption', 'durability', 'convergence'],
  },
  {
    name: 'a spent log that is never removed',
    tampering: inDisk(() => ({ remove: async () => {} })),
    breaks: ['liveness'],
    message: /was left behind/,
  },
  {
    name: 'a leaked descriptor',
    tampering: inDisk((disk) => ({
      close: (fd) => disk.pathOf(fd).endsWith('.idx') || disk.close(fd),
    })),
    breaks: ['liveness'],
    message: /left open: .*\.idx/,
  },
  {
    name: 'a durable write that is acknowledged before its sync',
    tampering: inCollections((real) => ({
      upsert: (id, body, options) =>
        real.upsert(id, body, id.includes('probe') ? options : { ...options, durabilityLevel: 0 }),
    })),
    plan: ONLY_THE_LOG,
    breaks: ['durability'],
  },
  {
    name: 'a removal that is not written',
    tampering: inCollections((real) => ({
      remove: async (id) => ({ cas: (await real.getAndLock(id, 1e-6)).cas }),
    })),
    plan: { writers: 1, operations: ['upsert', 'remove'] },
    breaks: ['no-invention'],
  },
  {
    name: 'a seqno that is given out twice',
    tampering: inCollections((real) => ({
      upsert: async (...args) => ({ ...(await real.upsert(...args)), seqno: 1 }),
    })),
    breaks: ['sequence'],
  },
  {
    name: 'a batch that is written key by key',
    tampering: { bucket: (bucket) => Object.assign(bucket, { batch: batchOfSeparateWrites }) },
    plan: { operations: ['upsertBatch'] },
    breaks: ['prefix'],
    message: /another part of it survived/,
  },
  {
    name: 'a transaction that is written key by key',
    tampering: {
      bucket: (bucket) =>
        Object.assign(bucket, {
          transaction: async (work) => work({ collection: (docs) => docs }),
        }),
    },
    plan: { operations: ['transaction'], durableShare: 0 },
    breaks: ['prefix', 'no-invention'],
  },
  ...['a commit leaves the indexes as they are', 'a commit logs no index entries'].map((name) => ({
    name: `that ${name}`,
    plant: TRANSACTION_BUGS[name],
    plan: { operations: ['createIndex', 'transaction', 'transaction'] },
    breaks: ['secondary-index'],
  })),
];

async function firstViolation({ tampering, plan, fault = 'none', calls = 30, points }) {
  const overrides = {
    tampering,
    fault,
    lives: 1,
    calls,
    points,
    plan: { options: SHORT_LOG, hugeShare: 0, followsFeed: false, ...plan },
  };
  for (let seed = 1; seed <= SEEDS_MAX; seed++) {
    try {
      await runBuiltIn(seed, emptyReport(seed), overrides);
    } catch (error) {
      return error;
    }
  }
  return assert.unreachable('the bug was not caught');
}

for (const bug of BUGS) {
  test(`catches ${bug.name}`, async () => {
    const restore = bug.replaces ? replaceMember(...bug.replaces) : bug.plant?.();
    const violation = await firstViolation(bug).finally(restore);
    assert.instance(violation, Violation, violation.stack);
    assert.ok(
      bug.breaks.includes(violation.invariant),
      `${violation.invariant}: ${violation.message}`,
    );
    if (bug.message) assert.match(violation.message, bug.message);
  });
}

test('finds nothing when the same wrappers change nothing', async () => {
  const tampering = { ...inDisk(() => ({})), ...inCollections(() => ({})) };
  const report = emptyReport(1);
  await runBuiltIn(1, report, { tampering, fault: 'none', lives: 1, plan: { options: SHORT_LOG } });
  assert.ok(report.crashes > 0);
});

test.run();
