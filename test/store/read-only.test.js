import { execFileSync, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import {
  BucketNotFoundError,
  DiskFullError,
  DocumentNotFoundError,
  DurabilityLevel,
  FencedError,
  FolderInUseError,
  FolderLostError,
  InvalidArgumentError,
  LookupInSpec,
  MutateInSpec,
  open,
  promote,
  RangeScan,
  ReadOnlyError,
  StaleCursorError,
  StorageError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { DEFAULT_LIMITS, openStore } from '../../dist/engine/store/index.js';
import { outputOf, program, start } from '../support/child.js';
import { copyOf } from '../support/damage.js';
import { assertDocuments, EXPECTED, oldStore } from '../support/format-1.js';
import { crashImage, inGroup } from '../support/replica-group.js';
import { Rig, systemError } from '../support/rigged.js';
import { isPending } from '../support/stall.js';
import {
  checkpoint,
  folderContents,
  inStore,
  noise,
  range,
  rejects,
  storePath,
  tempFolder,
} from '../support/store.js';

const READ_ONLY = { readOnly: true, onError() {} };
const NOBODY = 65534;
const isRefused = (call, message = 'read-only') =>
  rejects(call, ReadOnlyError, 'READ_ONLY', message);
const keysOf = async (docs) => (await docs.scan(new RangeScan())).map(({ id }) => id);
const filesLike = (dir, pattern) =>
  fs
    .readdirSync(dir, { recursive: true })
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => join(dir, name));

function stateOf(dir) {
  const contents = folderContents(dir);
  return ['.', ...Object.keys(contents)].map((name) => {
    const { mode, mtimeNs, ctimeNs } = fs.statSync(join(dir, name), { bigint: true });
    return `${name} ${contents[name]} ${mode} ${mtimeNs} ${ctimeNs}`;
  });
}

async function withTmpdir(path, work) {
  const { TMPDIR } = process.env;
  process.env.TMPDIR = path;
  try {
    return await work();
  } finally {
    if (TMPDIR === undefined) delete process.env.TMPDIR;
    else process.env.TMPDIR = TMPDIR;
  }
}

/** Asserts that `work(temporaryFolder)` leaves `dir` as it was, and no temporary file behind. */
async function leavingAlone(dir, work) {
  const [before, temporary] = [stateOf(dir), tempFolder()];
  const result = await withTmpdir(temporary, () => work(temporary));
  assert.equal(stateOf(dir), before);
  assert.equal(fs.readdirSync(temporary), []);
  return result;
}

const reading = (dir, work, options) =>
  leavingAlone(dir, () => inStore(dir, work, { ...READ_ONLY, ...options }));

/** Documents in the segments, in a value file and in the log, with an index over all of them. */
async function fill(bucket, docs) {
  await docs.createIndex('n', { on: 'n' });
  await Promise.all(range(40).map((n) => docs.upsert(`k${n}`, { n })));
  await docs.upsert('large', noise(5000));
  await checkpoint(bucket);
  await Promise.all([
    docs.remove('k1'),
    docs.upsert('k2', { n: 99 }),
    docs.upsert('new', { n: 5 }),
  ]);
}

async function closedStore(options) {
  const dir = storePath();
  await inStore(dir, fill, { vbuckets: 4, ...options });
  return dir;
}

/** Its last write is in the log, and nothing says that it was synced. */
function crashedStore() {
  const dir = storePath();
  const crash = async (bucket, docs) => {
    await fill(bucket, docs);
    await bucket.persisted();
    await docs.upsert('unsynced', { n: 7 });
    return copyOf(dir);
  };
  return inStore(dir, crash, { vbuckets: 4 });
}

async function changesOf(bucket, options) {
  const changes = [];
  for await (const change of bucket.changes(options)) changes.push(change);
  return changes;
}

async function readEverything(bucket, docs) {
  const snapshot = await bucket.snapshot();
  const seen = {
    get: await docs.get('k2'),
    large: await docs.get('large'),
    many: await docs.getMany(['k1', 'k3']),
    lookup: await docs.lookupIn('k3', [LookupInSpec.get('n')]),
    scan: await docs.scan(new RangeScan()),
    count: await docs.count(),
    found: await docs.index('n').find(),
    snapshot: await keysOf(snapshot.defaultCollection()),
    changes: (await changesOf(bucket)).map(({ key, type, cas, seqno }) => [key, type, cas, seqno]),
    documents: bucket.stats().documents,
  };
  await snapshot.close();
  await bucket.persisted();
  return seen;
}

/** Of the store itself, and of a backup that is taken of it read-only. */
async function assertReadsAsOwner(dir, ownerOptions) {
  const owners = await inStore(copyOf(dir), readEverything, { onError() {}, ...ownerOptions });
  const backup = storePath();
  await reading(dir, async (bucket, docs) => {
    assert.equal(await readEverything(bucket, docs), owners);
    await bucket.backup(backup);
    assert.is.not(bucket.stats().health.state, 'failed');
  });
  const { scan, found } = await inStore(backup, readEverything, { onError() {} });
  assert.equal([scan, found], [owners.scan, owners.found]);
  return owners;
}

function flipByte(path, fromEnd) {
  const bytes = fs.readFileSync(path);
  bytes[bytes.length - fromEnd] ^= 0xff;
  fs.writeFileSync(path, bytes);
}

const STORES = {
  'a closed store': closedStore,
  'a crashed store': crashedStore,
  async 'a backup'() {
    const backup = storePath();
    await inStore(await closedStore(), (bucket) => bucket.backup(backup));
    return backup;
  },
  async 'a store with a torn tail'() {
    const dir = await crashedStore();
    const log = filesLike(dir, /\.log$/).at(-1);
    fs.truncateSync(log, fs.readFileSync(log).lastIndexOf('unsynced'));
    return dir;
  },
  async 'a store with no lock file, one manifest and a leftover'() {
    const dir = await closedStore();
    fs.rmSync(join(dir, 'settledb.lock'));
    fs.renameSync(join(dir, 'manifest-a'), join(dir, 'manifest-a.tmp'));
    return dir;
  },
  async 'a store with a damaged and a missing seqno index'() {
    const dir = await closedStore();
    const [damaged, missing] = filesLike(dir, /\.idx$/);
    flipByte(damaged, 9);
    fs.rmSync(missing);
    return dir;
  },
};

for (const [name, make] of Object.entries(STORES)) {
  test(`${name} reads as it does for an owner, and stays as it is`, async () => {
    const { count } = await assertReadsAsOwner(await make());
    assert.is(count, name === 'a crashed store' ? 42 : 41);
  });

  test(`${name} needs no temporary folder`, async () => {
    const dir = await make();
    await withTmpdir(join(tempFolder(), 'missing'), () => inStore(dir, readEverything, READ_ONLY));
  });
}

for (const [name, harm] of [
  ['damaged', (run) => flipByte(run, 40)],
  ['missing', (run) => fs.rmSync(run)],
]) {
  test(`a ${name} run is made again elsewhere, and its index in memory`, async () => {
    const dir = await closedStore();
    harm(filesLike(dir, /\.run$/)[0]);
    await assertReadsAsOwner(dir);
    await withTmpdir(join(tempFolder(), 'missing'), () =>
      inStore(
        dir,
        async (_, docs) => {
          await rejects(docs.index('n').find(), StorageError, 'STORAGE', 'set TMPDIR');
          assert.equal((await docs.get('k3')).content, { n: 3 });
        },
        READ_ONLY,
      ),
    );
  });
}

test('every call that would write or lock is refused', async () => {
  await reading(await closedStore(), async (bucket, docs) => {
    const manager = bucket.collections();
    const never = () => assert.unreachable('the function ran');
    const calls = [
      () => docs.upsert('k3', 1),
      () => docs.insert('other', 1, { durabilityLevel: DurabilityLevel.PersistToMajority }),
      () => docs.replace('k3', 1),
      () => docs.remove('k3'),
      () => docs.touch('k3', 60),
      () => docs.getAndTouch('k3', 60),
      () => docs.getAndLock('k3', 5),
      () => docs.update('k3', never),
      () => docs.mutateIn('k3', [MutateInSpec.upsert('a', 1)]),
      () => docs.binary().increment('counter', 1, { initial: 0 }),
      () => bucket.batch().upsert(docs, 'k3', 1).commit(),
      () => bucket.transaction(never),
      () => docs.createIndex('other', { on: 'other', onProgress: never }),
      () => docs.dropIndex('n'),
      () => manager.createScope('shop'),
      () => manager.createCollection('orders', '_default'),
      () => bucket.compact(),
    ];
    for (const call of calls) await isRefused(call());
    await docs.createIndex('n', { on: 'n' });
    assert.equal((await docs.get('k3')).content, { n: 3 });
    assert.equal(bucket.stats().health, { state: 'ok' });
  });
});

test('a backup into the folder is refused, even by way of a link', async () => {
  const dir = await closedStore();
  const link = join(tempFolder(), 'link');
  fs.symlinkSync(dir, link);
  await reading(dir, async (bucket) => {
    for (const above of [dir, link]) await isRefused(bucket.backup(join(above, 'a', 'b')));
  });
});

test('a write that gets as far as the disk breaks an invariant, on either thread', async () => {
  const dir = await closedStore();
  await reading(dir, async (bucket) => {
    const { disk, runJob } = storeOf(bucket).runtime;
    const [log] = filesLike(dir, /\.log$/);
    const changes = [
      async () => disk.open(log, 'write'),
      async () => disk.open(join(dir, 'new'), 'replace'),
      async () => disk.makeDirectory(join(dir, 'new')),
      () => disk.rename(log, join(tempFolder(), 'moved')),
      () => runJob('removeFiles', [log]),
    ];
    for (const change of changes) assert.is(await change().catch(({ code }) => code), 'INVARIANT');
  });
});

test('expired documents and garbage start no work, and a long log stays at close', async () => {
  const dir = storePath();
  const crash = async (bucket, docs) => {
    for (const round of range(3)) {
      await Promise.all(range(600).map((n) => docs.upsert(`k${n}`, noise(1900, round))));
      if (round === 0) await checkpoint(bucket);
    }
    await docs.upsert('brief', 1, { expiry: 100 });
    return copyOf(dir);
  };
  const image = await inStore(dir, crash, { vbuckets: 2, compactionThreshold: 1 });
  await leavingAlone(image, async () => {
    const rig = Object.assign(new Rig(), { aheadSeconds: 1000 });
    const { bucket, docs } = await rig.open({ readOnly: true, maxLogBytes: 8192 }, image);
    await rejects(docs.get('brief'), DocumentNotFoundError, 'DOCUMENT_NOT_FOUND', 'brief');
    await bucket.backup(storePath());
    // Long enough for several ticks of the rig's fast timer.
    await new Promise((resolve) => storeOf(bucket).runtime.clock.after(100, resolve));
    assert.is(await docs.count(), 600);
    await bucket.close();
    assert.equal(rig.errors, []);
  });
});

test('it creates no store, changes no setting, and promotes nothing', async () => {
  const empty = tempFolder();
  await leavingAlone(empty, async () => {
    for (const dir of [empty, join(empty, 'missing')])
      await rejects(open(dir, READ_ONLY), BucketNotFoundError, 'BUCKET_NOT_FOUND', 'no store');
  });
  const dir = await closedStore({ maxExpiry: 600 });
  await leavingAlone(dir, async () => {
    await isRefused(open(dir, { ...READ_ONLY, maxExpiry: 5 }), 'maxExpiry 600');
    const fewer = open(dir, { ...READ_ONLY, vbuckets: 2 });
    await rejects(fewer, InvalidArgumentError, 'INVALID_ARGUMENT', '4 vBuckets');
    const promotion = promote(dir, { ...READ_ONLY, replicas: [] });
    await rejects(promotion, InvalidArgumentError, 'INVALID_ARGUMENT', 'readOnly');
    await inStore(dir, () => undefined, { ...READ_ONLY, maxExpiry: 600, vbuckets: 4 });
  });
  await inStore(dir, () => undefined);
});

test('readers share the folder, and an owner hears that they have it', async () => {
  // Its lock file still has the pid of the owner that crashed.
  const dir = await crashedStore();
  const readers = [await open(dir, READ_ONLY), await open(dir, READ_ONLY)];
  for (const reader of readers) {
    const error = await rejects(open(dir), FolderInUseError, 'FOLDER_IN_USE', 'only to read');
    assert.is(error.pid, undefined);
    await reader.close();
  }
  await inStore(dir, () => undefined);
});

test('the shared lock waits for an owner for as long as lockTimeout says', async () => {
  const dir = await closedStore();
  const options = { ...DEFAULT_LIMITS, cacheBytes: 0, readOnly: true, settings: {} };
  const host = nodeRuntime();
  const owner = await open(dir);
  const refused = openStore(host, dir, { ...options, lockTimeoutMs: 30 });
  await rejects(refused, FolderInUseError, 'FOLDER_IN_USE', `process ${process.pid}`);
  const waiting = openStore(host, dir, { ...options, lockTimeoutMs: 10_000 });
  assert.ok(await isPending(waiting));
  await owner.close();
  await (await waiting).close();
});

test('a reader stops when its folder is replaced', async () => {
  const [dir, other] = [await closedStore(), await closedStore()];
  const bucket = await open(dir, READ_ONLY);
  fs.renameSync(dir, storePath());
  fs.renameSync(other, dir);
  await rejects(bucket.defaultCollection().get('k3'), FolderLostError, 'FOLDER_LOST', 'replaced');
  await rejects(bucket.close(), FolderLostError, 'FOLDER_LOST', 'replaced');
});

test("a crashed store's cursor is good after recovery, unless its write was lost", async () => {
  const dir = await crashedStore();
  const { key, cursor } = (await reading(dir, (bucket) => changesOf(bucket))).at(-1);
  assert.is(key, 'unsynced');
  const resume = async (bucket, docs) => {
    await docs.upsert('later', { n: 1 });
    await docs.upsert('last', { n: 2 });
    return (await changesOf(bucket, { since: cursor })).map((change) => change.key);
  };
  assert.equal(await inStore(copyOf(dir), resume), ['later', 'last']);
  const log = filesLike(dir, /\.log$/).at(-1);
  fs.truncateSync(log, fs.readFileSync(log).lastIndexOf('unsynced'));
  await rejects(inStore(dir, resume), StaleCursorError, 'STALE_CURSOR', 'past writes');
});

test('open prepares are shown committed, and their cursors are refused later', () =>
  inGroup(2, {}, async (group, active, replica) => {
    await fill(group.bucket, group.docs);
    await group.settle();
    replica.inbox.shut();
    const durable = { durabilityLevel: DurabilityLevel.PersistToMajority };
    const writes = [group.docs.upsert('k2', { n: -1 }, durable), group.docs.remove('k4', durable)];
    assert.ok(await group.holdsUp(Promise.all(writes)));
    const image = crashImage(active);
    replica.inbox.open();
    await Promise.all(writes);

    const { get, count } = await assertReadsAsOwner(image, { replicas: [] });
    assert.equal([get.content, count], [{ n: -1 }, 40]);
    const { cursor } = await reading(image, async (bucket, docs) => {
      await isRefused(docs.upsert('k2', 1));
      return (await changesOf(bucket)).at(-1);
    });
    await leavingAlone(image, async () => {
      const rig = new Rig();
      rig.disk.writeAsync = () => Promise.reject(systemError('ENOSPC', 'write'));
      await rejects(rig.open(READ_ONLY, image), DiskFullError, 'DISK_FULL', 'set TMPDIR');
    });
    const resumed = inStore(image, (bucket) => changesOf(bucket, { since: cursor }), {
      replicas: [],
    });
    await rejects(resumed, StaleCursorError, 'STALE_CURSOR', 'past writes');
  }));

test('a replica can be read, with its index, and a fenced copy only with readFenced', async () => {
  const [active, replica] = [storePath(), storePath()];
  await inStore(active, fill, { vbuckets: 4, replicas: [replica] });
  const { scan, found } = await reading(active, readEverything);
  const assertSame = async (bucket, docs) => {
    const seen = await readEverything(bucket, docs);
    assert.equal([seen.scan, seen.found], [scan, found]);
    await isRefused(docs.upsert('k2', 1));
  };
  await reading(replica, assertSame);

  await (await promote(replica, { replicas: [], force: true })).close();
  await rejects(
    open(active, { replicas: [replica], onError() {} }),
    FencedError,
    'FENCED',
    'promoted',
  );
  await rejects(reading(active, assertSame), FencedError, 'FENCED', 'promoted');
  await reading(active, assertSame, { readFenced: true });
});

for (const name of ['closed', 'crashed']) {
  test(`a ${name} store of format 1 is migrated into a private folder`, async () => {
    const [dir, backup, progress] = [oldStore(name), storePath(), []];
    const read = async (bucket) => {
      assert.is(bucket.name, 'store');
      await assertDocuments(bucket, EXPECTED[name]);
      await bucket.backup(backup);
      const [scratch] = fs.readdirSync(tmpdir());
      assert.is(fs.statSync(join(tmpdir(), scratch)).mode & 0o777, 0o700);
    };
    await reading(dir, read, { onMigration: (step) => progress.push(step) });
    const { folder, doneBytes, totalBytes } = progress.at(-1);
    assert.equal([folder, doneBytes], [dir, totalBytes]);
    await inStore(backup, (bucket) => assertDocuments(bucket, EXPECTED[name]));
  });
}

test('format 1 with open prepares shows them committed', async () => {
  const keys = await reading(oldStore('prepared'), (_, docs) => keysOf(docs));
  assert.equal(keys, ['added', 'kept', 'replaced']);
});

test('a migration that fails says why, and leaves no temporary files', async () => {
  const dir = oldStore('closed');
  await leavingAlone(dir, async (temporary) => {
    const rig = new Rig();
    rig.disk.freeBytes = (path) => (path.startsWith(temporary) ? 1000 : Infinity);
    const error = await rejects(rig.open(READ_ONLY, dir), DiskFullError, 'DISK_FULL', 'set TMPDIR');
    assert.match(error.message, temporary);
    const onMigration = ({ doneBytes }) => {
      if (doneBytes > 0) throw new RangeError('enough');
    };
    await rejects(open(dir, { readOnly: true, onMigration }), RangeError, undefined, 'enough');
    await withTmpdir(dir, () => rejects(open(dir, READ_ONLY), StorageError, 'STORAGE', 'TMPDIR'));
  });
});

test("a killed reader's temporary folder goes with the next, and a live one's stays", async () => {
  const dir = oldStore('backup');
  await leavingAlone(dir, async (temporary) => {
    const command = ['env', `TMPDIR=${temporary}`, ...program('reads-only', dir, 'stay')];
    const { child, lines, ended } = start(command);
    try {
      await once(lines, 'line');
      await inStore(dir, () => undefined, READ_ONLY);
      assert.is(fs.readdirSync(temporary).length, 1);
    } finally {
      child.kill('SIGKILL');
      await ended;
    }
    await inStore(dir, () => undefined, READ_ONLY);
  });
});

const canChangeUser =
  process.getuid?.() === 0 &&
  spawnSync(process.execPath, ['--check', program('reads-only')[1]], { uid: NOBODY }).status === 0;

(canChangeUser ? test : test.skip)('a user who may only read the folder can open it', async () => {
  const shared = fs.mkdtempSync(join(tmpdir(), 'settledb-test-'));
  try {
    for (const [name, source, count] of [
      ['crashed', await crashedStore(), 42],
      ['old', oldStore('backup'), 3],
    ]) {
      const dir = join(shared, name);
      fs.cpSync(source, dir, { recursive: true });
      execFileSync('chmod', ['-R', 'u=rwX,go=rX', shared]);
      const output = await outputOf(program('reads-only', dir), { uid: NOBODY, gid: NOBODY });
      assert.is(JSON.parse(output).length, count);
    }
  } finally {
    fs.rmSync(shared, { recursive: true });
  }
});

const MOUNT_AND_RUN = 'mount --bind -o ro "$0" "$0" && exec "$@"';
const onReadOnlyMount = (dir, command) => [
  'unshare',
  '-rm',
  'sh',
  '-c',
  MOUNT_AND_RUN,
  dir,
  ...command,
];
const canMount = spawnSync('env', onReadOnlyMount(tempFolder(), ['true'])).status === 0;

(canMount ? test : test.skip)('a crashed store opens on a read-only mount', async () => {
  const dir = await crashedStore();
  const output = await outputOf(onReadOnlyMount(dir, program('reads-only', dir)));
  assert.is(JSON.parse(output).length, 42);
});

test.run();
