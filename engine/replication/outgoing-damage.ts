/**
 * What a source does about damage in the records that it is about to send.
 *
 * Invariant: a damaged value is sent only after every connected copy, the sink among them, has said
 * that it lacks the record intact. Both copies then have the damage in their health. To hold it back
 * would keep every later record from the sink.
 */
import { ReplicationError } from '../../format/storage-errors.js';
import type { RecordId } from '../../wal/scrub/findings.js';
import type { DamageScreen, SecondTry, Store } from '../store/index.js';
import type { Channel } from './channel.js';

export class OutgoingDamage implements DamageScreen {
  readonly #store: Store;
  readonly #channel: Channel;
  readonly #secondTry: SecondTry;
  /** By `nameOf`, those that are to be sent as they are, and that the sink has yet to hear of. */
  readonly #passed: Map<string, RecordId> = new Map();
  /** By `nameOf`, those that the last call of `passes` wanted read again. */
  #reread: Set<string> = new Set();

  constructor(store: Store, channel: Channel) {
    this.#store = store;
    this.#channel = channel;
    this.#secondTry = store.view.secondTry();
  }

  havePassed(damaged: readonly RecordId[]): boolean {
    return damaged.every((id) => this.#passed.has(nameOf(id)));
  }

  async passes(damaged: readonly RecordId[]): Promise<boolean> {
    const earlier = this.#reread;
    this.#reread = new Set();
    for (const { vbucket, seqno } of damaged) {
      const id = { vbucket, seqno };
      const name = nameOf(id);
      if (this.#passed.has(name)) continue;
      // The next connection reads the files that have taken the place of a snapshot's.
      if (earlier.has(name))
        throw new ReplicationError(
          `record ${seqno} of vBucket ${vbucket} is damaged, and was not sent`,
        );
      const { state } = await this.#store.mender.mendRecord(id);
      if (this.#channel.failure !== undefined) throw this.#channel.failure;
      if (state === 'lacking') this.#passed.set(name, id);
      else this.#reread.add(name);
    }
    return this.#reread.size === 0;
  }

  async mend(error: unknown): Promise<void> {
    await this.#secondTry.after(this.#store.health.noteIfDamage(error));
  }

  /** Call it once the records that have passed are sent. */
  announce(): void {
    if (this.#passed.size > 0)
      this.#channel.send({ damaged: { records: [...this.#passed.values()] } });
    this.#passed.clear();
  }
}

function nameOf({ vbucket, seqno }: RecordId): string {
  return `${vbucket} ${seqno}`;
}
