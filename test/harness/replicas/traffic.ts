/** Callers that write and read at once, with every answer put to the ledger. */
import type { Bucket } from '../../../engine/api/bucket.js';
import { DurabilityLevel } from '../../../engine/store/index.js';
import { sleep } from '../../../wal/io/clock.js';
import type { Random } from '../random.js';
import { codeOf } from '../violation.js';
import type { Cluster } from './cluster.js';
import { editAtRandom, EDITED_KEYS } from './edits.js';
import { type Active, bucketOver } from './host.js';
import type { Held, Slot, Write } from './ledger.js';
import { auditListings } from './listing-audit.js';

/** Collections that come and go. */
const PASSING: readonly string[] = ['spring', 'autumn'];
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
  editShare: number;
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

  constructor(cluster: Cluster, plan: TrafficPlan, random: Random) {
    this.#cluster = cluster;
    this.#plan = plan;
    this.#random = random;
    const sizes = [1, 1, 1, 1, 1, 1, 2, 3];
    this.slots = [
      ...sizes.map((size, at) => newSlot('_default', `key${at}`, size)),
      ...(plan.changesCollections ? PASSING.map((name) => newSlot(name, name, 1)) : []),
    ];
  }

  /** Starts about this many calls, and does not wait for them. */
  start(active: Active, calls: number): void {
    const { callers } = this.#plan;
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
    for (const slot of this.slots) {
      const since = ledger.tick();
      const found = await readSlot(bucket, slot).catch(this.#unlessExpected);
      if (found !== undefined) ledger.checkRead(slot, found, since);
      else ledger.forgetMissing(slot);
    }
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
      else if (random.chance(this.#plan.editShare)) await this.#edit(active);
      else await this.#write(active, slot);
      if (random.chance(0.5)) await sleep(this.#cluster.clock, 3 * random.fraction());
    }
  }

  #write(active: Active, slot: Slot, options: Controls = this.#anyOptions()): Promise<void> {
    const { bucket, reign } = active;
    const random = this.#random;
    const level = Math.max(options.durabilityLevel, this.#storeLevel);
    const stores = slot.keys.map(() => random.chance(0.8));
    const write = this.#cluster.ledger.begin(reign, slot, level, stores);
    if (write.beganFenced && level !== DurabilityLevel.None) this.#cluster.counts.fencedWrites++;
    const bytes = random.integer(0, this.#plan.valueBytesMax);
    const value = { id: write.id, filler: random.bytes(bytes).toString('base64') };
    return this.#record(active, write, () => {
      const docs = bucket.collection(slot.collection);
      const [key, ...others] = slot.keys as [string, ...string[]];
      if (others.length === 0)
        return stores[0] ? docs.upsert(key, value, options) : docs.remove(key, options);
      const batch = bucket.batch();
      slot.keys.forEach((each, at) =>
        stores[at] ? batch.upsert(docs, each, value) : batch.remove(docs, each),
      );
      return batch.commit(options);
    });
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
    const held = await readKey(bucket, slot, at);
    if (process.isDead) return;
    ledger.checkRead(slot, new Map([[at, held]]), reign.isDeposed ? undefined : since);
    const docs = bucket.collection(slot.collection);
    const options = { allowPartial: true, timeout: 50 };
    for (const { content, isReplica } of await docs.getAllReplicas(slot.keys[at]!, options)) {
      if (process.isDead) return;
      ledger.checkRead(slot, new Map([[at, content.id]]), undefined);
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

async function readKey(bucket: Bucket, { collection, keys }: Slot, at: number): Promise<Held> {
  try {
    return (await bucket.collection(collection).get(keys[at]!)).content.id;
  } catch (error) {
    if (/^(DOCUMENT|COLLECTION)_NOT_FOUND$/.test(codeOf(error))) return undefined;
    throw error;
  }
}

async function readSlot(bucket: Bucket, slot: Slot): Promise<Map<number, Held>> {
  const held = await Promise.all(slot.keys.map((_, at) => readKey(bucket, slot, at)));
  return new Map(held.entries());
}
