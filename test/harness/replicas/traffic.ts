/** Callers that write and read at once, with every answer put to the ledger. */
import { type Bucket, storeOf } from '../../../engine/api/bucket.js';
import { RawJsonTranscoder, type Transcoder } from '../../../engine/api/transcoders.js';
import { DurabilityLevel } from '../../../engine/store/index.js';
import { sleep } from '../../../wal/io/clock.js';
import type { Random } from '../random.js';
import { codeOf } from '../violation.js';
import { stockKeys, TWIN_IDS } from '../workload/dice.js';
import { STYLES } from '../workload/styles.js';
import type { Cluster } from './cluster.js';
import { editAtRandom, EDITED_KEYS } from './edits.js';
import { type Active, bucketOver } from './host.js';
import type { Held, Slot, Write } from './ledger.js';
import { auditListings } from './listing-audit.js';
import { sealedDocument, serialOf } from './sealed-documents.js';
import { checkIndexes } from '../model/indexes.js';

/** Collections that come and go. */
const PASSING: readonly string[] = ['spring', 'autumn'];
const STOCK_IDS: readonly string[] = stockKeys('');
/** Enough writes for a collection that has a codebook to be given another. */
const TRAINING_BATCHES_MAX: number = 20;
/** With these, nothing was written. */
const REFUSALS: ReadonlySet<string> = new Set([
  // A wait for a busy key, under the name that the SDK gives it.
  'AMBIGUOUS_TIMEOUT',
  'BUCKET_CLOSED',
  'COLLECTION_EXISTS',
  'COLLECTION_NOT_FOUND',
  'DOCUMENT_NOT_FOUND',
  'DOCUMENT_UNRETRIEVABLE',
  'DURABILITY_IMPOSSIBLE',
  'DURABLE_WRITE_IN_PROGRESS',
  'DURABLE_WRITE_RE_COMMIT_IN_PROGRESS',
  'FENCED',
  'UNAMBIGUOUS_TIMEOUT',
]);

export interface TrafficPlan {
  callers: number;
  levels: readonly DurabilityLevel[];
  valueBytesMax: number;
  changesCollections: boolean;
  hasIndex: boolean;
  editShare: number;
  /** The share of calls that write enough documents at once for a codebook. */
  restockShare: number;
}

interface Controls {
  durabilityLevel: DurabilityLevel;
  timeout: number;
}

export class Traffic {
  readonly slots: Slot[];
  readonly #cluster: Cluster;
  readonly #plan: TrafficPlan;
  readonly #random: Random;
  #callers: Promise<unknown>[] = [];
  #style: number = 0;

  constructor(cluster: Cluster, plan: TrafficPlan, random: Random) {
    this.#cluster = cluster;
    this.#plan = plan;
    this.#random = random;
    const sizes = [1, 1, 1, 1, 1, 3];
    this.slots = [
      ...sizes.map((size, at) => newSlot('_default', `key${at}`, size)),
      ...[TWIN_IDS.slice(0, 1), TWIN_IDS.slice(1)].map((keys) => ({
        collection: '_default',
        keys,
        writes: [],
      })),
      ...(plan.changesCollections ? PASSING.map((name) => newSlot(name, name, 1)) : []),
    ];
  }

  /** Starts about this many calls, and does not wait for them. */
  start(active: Active, calls: number): void {
    const { callers, hasIndex } = this.#plan;
    if (hasIndex)
      this.#callers.push(
        Promise.race([active.process.died, this.#createIndex(active)]).catch(this.#cluster.fail),
      );
    for (let count = 0; count < callers; count++) {
      const calling = this.#callInTurn(active, Math.ceil(calls / callers));
      this.#callers.push(Promise.race([active.process.died, calling]).catch(this.#cluster.fail));
    }
  }

  async finish(): Promise<void> {
    await this.#cluster.inTime('a call', Promise.all(this.#callers.splice(0)));
  }

  writeAtMajority(active: Active): Promise<void> {
    const options = { durabilityLevel: DurabilityLevel.Majority, timeout: 2000 };
    return this.#write(active, this.#random.pick(this.slots), options);
  }

  /** Writes to a collection that comes and goes, if the run has one, and drops it after `meanwhile`. */
  async dropAfter(active: Active, meanwhile: () => void): Promise<void> {
    const slot = this.slots.find(({ collection }) => PASSING.includes(collection));
    if (slot === undefined) return;
    await this.#create(active, slot);
    await this.#write(active, slot);
    meanwhile();
    await this.#drop(active, slot);
  }

  /** Writes documents in a new style until the copy makes a codebook for them, or has had ample cause to. */
  async train(active: Active): Promise<void> {
    const { follower } = storeOf(active.bucket);
    const { codebookCeiling } = follower.version;
    this.#style = (this.#style + 1) % STYLES;
    for (
      let left = TRAINING_BATCHES_MAX;
      left > 0 && follower.version.codebookCeiling === codebookCeiling;
      left--
    ) {
      await this.#restock(active, { durabilityLevel: DurabilityLevel.None, timeout: 20 });
      await sleep(this.#cluster.clock, 3);
    }
    await this.#restock(active, { durabilityLevel: DurabilityLevel.None, timeout: 20 });
  }

  /** Checks every slot, a scan and an export of an active copy on which no call is under way. */
  async audit({ bucket, process }: Active): Promise<void> {
    const { ledger } = this.#cluster;
    const written = [
      ...this.slots.flatMap(({ collection, keys }) =>
        keys.map((key) => `_default.${collection}/${key}`),
      ),
      ...EDITED_KEYS.map((key) => `_default._default/${key}`),
    ];
    const nowMs = (): number => process.runtime.clock.now();
    await auditListings(bucket, written, nowMs).catch(this.#unlessExpected);
    const entries = await checkIndexes(bucket, ['_default']).catch(this.#unlessExpected);
    if (entries) this.#cluster.storageCounts.indexed++;
    for (const slot of this.slots) {
      const since = ledger.tick();
      const found = await readSlot(bucket, slot).catch(this.#unlessExpected);
      if (found !== undefined) ledger.checkRead(slot, found, since);
      else ledger.forgetMissing(slot);
    }
    for (const key of STOCK_IDS) await readKey(bucket, '_default', key).catch(this.#unlessExpected);
  }

  get #storeLevel(): DurabilityLevel {
    return this.#cluster.options.durabilityLevel!;
  }

  async #callInTurn(active: Active, calls: number): Promise<void> {
    const random = this.#random;
    for (let count = 0; count < calls && !active.process.isDead; count++) {
      const slot = random.pick(this.slots);
      const dice = random.fraction();
      if (dice < 0.1) await this.#read(active, slot).catch(this.#unlessExpected);
      else if (dice < 0.25) await this.#readReplica(slot).catch(this.#unlessExpected);
      else if (dice < 0.26) await active.bucket.compact().catch(this.#unlessExpected);
      else if (dice < 0.6 && PASSING.includes(slot.collection)) await this.#reshape(active, slot);
      else if (random.chance(this.#plan.restockShare))
        await this.#restock(active, this.#anyOptions());
      else if (random.chance(this.#plan.editShare)) await this.#edit(active);
      else await this.#write(active, slot);
      if (random.chance(0.5)) await sleep(this.#cluster.clock, 3 * random.fraction());
    }
  }

  #write(active: Active, slot: Slot, options: Controls = this.#anyOptions()): Promise<void> {
    const { bucket, reign, process } = active;
    const random = this.#random;
    const level = Math.max(options.durabilityLevel, this.#storeLevel);
    const stores = slot.keys.map(() => random.chance(0.8));
    const write = this.#cluster.ledger.begin(reign, slot, level, stores);
    if (write.beganFenced && level !== DurabilityLevel.None) this.#cluster.counts.fencedWrites++;
    const bytes = random.integer(0, this.#plan.valueBytesMax);
    const [value, encoding] = this.#document(write.id, bytes);
    return this.#record(active, write, () => {
      const docs = bucket.collection(slot.collection);
      const [key, ...others] = slot.keys as [string, ...string[]];
      if (others.length === 0)
        return process.gauge.countIfPooled('pooledOverwrites', () =>
          stores[0]
            ? docs.upsert(key, value, { ...options, ...encoding })
            : docs.remove(key, options),
        );
      if (this.#plan.hasIndex && write.id % 2 === 0) {
        return bucket.transaction(async (tx) => {
          for (const [at, each] of slot.keys.entries())
            await (stores[at]
              ? tx.collection(docs).upsert(each, value, encoding)
              : tx.collection(docs).remove(each));
        }, options);
      }
      const batch = bucket.batch();
      slot.keys.forEach((each, at) =>
        stores[at] ? batch.upsert(docs, each, value, encoding) : batch.remove(docs, each),
      );
      return batch.commit(options);
    });
  }

  /** The ledger does not follow these documents. They must be whole, and the same on every copy. */
  async #restock({ bucket }: Active, options: Controls): Promise<void> {
    const commit = async (): Promise<unknown> => {
      const batch = bucket.batch();
      for (const key of STOCK_IDS)
        batch.upsert(
          bucket.defaultCollection(),
          key,
          ...this.#document(this.#random.integer(1, 2 ** 31), 4),
        );
      return batch.commit(options);
    };
    await commit().catch(this.#outcomeOf);
  }

  /** An object can be encoded by shape, and its text only packed against a dictionary. */
  #document(
    serial: number,
    fillerBytes: number,
  ): [content: unknown, options: { transcoder?: Transcoder }] {
    const document = sealedDocument(
      this.#style,
      serial,
      this.#random.bytes(fillerBytes).toString('base64'),
    );
    return this.#random.chance(0.8)
      ? [document, {}]
      : [JSON.stringify(document), { transcoder: new RawJsonTranscoder() }];
  }

  async #createIndex({ bucket }: Active): Promise<void> {
    await bucket.defaultCollection().createIndex('serial', { on: 'serial' }).catch(this.#outcomeOf);
  }

  async #edit({ bucket }: Active): Promise<void> {
    const editing = editAtRandom(bucket.defaultCollection(), this.#anyOptions(), this.#random);
    await editing.then(() => this.#cluster.counts.edits++, this.#outcomeOf);
  }

  #anyOptions(): Controls {
    const durabilityLevel = this.#random.pick(this.#plan.levels);
    return { durabilityLevel, timeout: this.#random.pick([1, 1, 2000, 5000]) };
  }

  #reshape(active: Active, slot: Slot): Promise<void> {
    return this.#random.chance(0.6) ? this.#create(active, slot) : this.#drop(active, slot);
  }

  async #create({ bucket }: Active, { collection }: Slot): Promise<void> {
    await bucket.collections().createCollection(collection, '_default').catch(this.#outcomeOf);
  }

  #drop(active: Active, slot: Slot): Promise<void> {
    const manager = active.bucket.collections();
    const write = this.#cluster.ledger.begin(active.reign, slot, this.#storeLevel, [false]);
    return this.#record(active, write, () => manager.dropCollection(slot.collection, '_default'));
  }

  async #record({ process }: Active, write: Write, call: () => Promise<unknown>): Promise<void> {
    const { ledger, counts } = this.#cluster;
    const outcome = await call().then(() => 'acknowledged' as const, this.#outcomeOf);
    if (process.isDead) return;
    ledger.end(write, outcome);
    if (outcome === 'aborted') counts.aborts++;
    if (outcome === 'acknowledged' && write.level !== DurabilityLevel.None) counts.durableWrites++;
  }

  async #read({ bucket, reign, process }: Active, slot: Slot): Promise<void> {
    const { ledger, counts } = this.#cluster;
    const at = this.#random.integer(0, slot.keys.length - 1);
    const since = ledger.tick();
    const held = await process.gauge.countIfPooled('pooledReads', () =>
      readKey(bucket, slot.collection, slot.keys[at]!),
    );
    if (process.isDead) return;
    ledger.checkRead(slot, new Map([[at, held]]), reign.isDeposed ? undefined : since);
    const docs = bucket.collection(slot.collection);
    const options = { allowPartial: true, timeout: 50 };
    for (const { content, isReplica } of await docs.getAllReplicas(slot.keys[at]!, options)) {
      if (process.isDead) return;
      ledger.checkRead(slot, new Map([[at, serialOf(content)]]), undefined);
      if (isReplica) counts.replicaReads++;
    }
  }

  /** Looks into a replica's store, whatever it is in the middle of. */
  async #readReplica(slot: Slot): Promise<void> {
    const { hosts, ledger, counts } = this.#cluster;
    const { node, process } = this.#random.pick(hosts);
    if (node?.store === undefined) return;
    const { follower } = node.store;
    const before = follower.lastCommit;
    const found = await Promise.race([process!.died, readSlot(bucketOver(node.store), slot)]);
    if (found === undefined || process!.isDead || follower.lastCommit !== before) return;
    ledger.checkRead(slot, found, undefined);
    counts.replicaReads++;
  }

  readonly #unlessExpected = (error: Error): undefined => {
    if (!REFUSALS.has(codeOf(error)) && !this.#cluster.isDiskError(error)) throw error;
  };

  readonly #outcomeOf = (error: Error): Write['outcome'] => {
    if (codeOf(error) === 'DURABILITY_AMBIGUOUS')
      return error.message.includes('was aborted') ? 'aborted' : 'unknown';
    this.#unlessExpected(error);
    return REFUSALS.has(codeOf(error)) ? 'refused' : 'unknown';
  };
}

function newSlot(collection: string, name: string, size: number): Slot {
  return { collection, keys: Array.from({ length: size }, (_, at) => `${name}.${at}`), writes: [] };
}

async function readKey(bucket: Bucket, collection: string, key: string): Promise<Held> {
  try {
    return serialOf((await bucket.collection(collection).get(key)).content);
  } catch (error) {
    if (/^(DOCUMENT|COLLECTION)_NOT_FOUND$/.test(codeOf(error))) return undefined;
    throw error;
  }
}

async function readSlot(bucket: Bucket, slot: Slot): Promise<Map<number, Held>> {
  const held = await Promise.all(slot.keys.map((key) => readKey(bucket, slot.collection, key)));
  return new Map(held.entries());
}
