/** Concurrent callers that use a bucket at random and keep a journal of what they are told. */
import type { Bucket } from '../../../engine/api/bucket.js';
import { DurabilityLevel } from '../../../engine/store/index.js';
import { CouchbaseError, DurabilityAmbiguousError, TimeoutError } from '../../../format/errors.js';
import { CorruptionError, StorageError } from '../../../format/storage-errors.js';
import { sleep } from '../../../wal/io/clock.js';
import type { Key, Stamp } from '../model/documents.js';
import type { Random } from '../random.js';
import { Violation } from '../violation.js';
import { Dice } from './dice.js';
import type { EndEntry } from './journal.js';
import type { Answer, Args, Host } from './operation.js';
import { OPERATIONS } from './operations.js';
import type { Plan } from './plan.js';

const FAILURES = [StorageError, CorruptionError, TimeoutError, DurabilityAmbiguousError];
const { None, Majority, MajorityAndPersistOnMaster, PersistToMajority } = DurabilityLevel;

interface Claim {
  keys: readonly Key[];
  queues: boolean;
  ended: Promise<unknown>;
}

export class Workload {
  readonly #bucket: Bucket;
  readonly #plan: Plan;
  readonly #host: Host;
  readonly #random: Random;
  readonly #dice: Dice;
  readonly #claims: Set<Claim> = new Set();
  #callCount: number = 0;

  constructor(bucket: Bucket, plan: Plan, random: Random, host: Host) {
    this.#bucket = bucket;
    this.#plan = plan;
    this.#random = random;
    this.#host = host;
    this.#dice = new Dice(random, () => host.clock.now(), plan);
  }

  /** Makes this many calls, and resolves once all have ended. */
  async run(calls: number): Promise<void> {
    const random = this.#random;
    let left = calls;
    const write = async (): Promise<void> => {
      while (left-- > 0) {
        await this.call(random.pick(this.#plan.operations));
        if (!random.chance(this.#plan.idleShare)) continue;
        await sleep(this.#host.clock, random.fraction() * (random.chance(0.05) ? 200 : 3));
      }
    };
    await Promise.all(Array.from({ length: this.#plan.writers }, write));
  }

  async call(name: string, level: DurabilityLevel = this.#randomLevel()): Promise<EndEntry> {
    const { generate, queues = false, ignoresLevel } = OPERATIONS[name]!;
    const args = generate(this.#dice);
    const { keys } = args;
    for (let rival; (rival = this.#rivalOf(keys, queues));) await rival.ended;

    const ended = this.#perform(name, args, ignoresLevel ? None : level);
    const claim: Claim = { keys, queues, ended: ended.finally(() => this.#claims.delete(claim)) };
    this.#claims.add(claim);
    await claim.ended;
    return ended;
  }

  #rivalOf(keys: readonly Key[], queues: boolean): Claim | undefined {
    return [...this.#claims].find(
      (claim) => !(queues && claim.queues) && claim.keys.some((key) => keys.includes(key)),
    );
  }

  #randomLevel(): DurabilityLevel {
    return this.#random.chance(this.#plan.durableShare)
      ? this.#random.pick([MajorityAndPersistOnMaster, PersistToMajority])
      : this.#random.pick([None, None, Majority]);
  }

  async #perform(name: string, args: Args, level: DurabilityLevel): Promise<EndEntry> {
    const id = ++this.#callCount;
    this.#host.note({ type: 'call', id, name, args, level, nowMs: this.#host.clock.now() });
    const end: EndEntry = { type: 'end', id };
    try {
      const options = { durabilityLevel: level, timeout: this.#host.timeoutMs };
      const answer = await OPERATIONS[name]!.perform(this.#bucket, args, options, this.#host);
      end.stamps = answer?.results?.map(stampOf);
      end.value = answer?.value;
    } catch (error) {
      if (error instanceof Violation) throw error;
      if (!(error instanceof CouchbaseError)) {
        throw new Violation('liveness', `call ${id} (${name}) threw an untyped ${error}`, error);
      }
      if (FAILURES.some((Failure) => error instanceof Failure)) end.failure = error.code;
      else end.refusal = error.code;
    }
    this.#host.note(end);
    return end;
  }
}

function stampOf(result: NonNullable<Answer['results']>[number]): Stamp {
  if (!('token' in result)) return { cas: result.cas };
  const { partition_id: vbucket, partition_uuid: uuid } = result.token.toJSON();
  return { cas: result.cas, seqno: result.seqno, vbucket, uuid };
}
