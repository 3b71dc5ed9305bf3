/** Lets the two ends of a connection fetch records from one another, to mend their own with. */
import { isWholeFailoverLog } from '../../format/manifest.js';
import { type Bodies, malformed } from '../../format/replication.js';
import { ReplicationError } from '../../format/storage-errors.js';
import type { Donor, RecordRequest, Store } from '../store/index.js';
import type { Channel } from './channel.js';

const ANSWER_MS_MAX: number = 10_000;
const NO_RECORD: Buffer = Buffer.alloc(0);

/** It lasts as long as its channel. */
export class RecordExchange implements Donor {
  readonly #store: Store;
  readonly #channel: Channel;
  readonly #waiting: Map<number, (record: Buffer | undefined) => void> = new Map();
  #lastId: number = 0;
  #withdraw: (() => void) | undefined;

  /** It answers the peer from now on. */
  constructor(store: Store, channel: Channel) {
    this.#store = store;
    this.#channel = channel;
    channel.listenAside({
      fetch: (request) => this.#answer(request),
      fetched: ({ id, record }) =>
        this.#waiting.get(id)?.(record.length === 0 ? undefined : Buffer.from(record)),
      closed: () => {
        this.#withdraw?.();
        for (const settle of this.#waiting.values()) settle(undefined);
      },
    });
  }

  /** Lets the store ask the peer, which must be answering by now. */
  enlist(): void {
    if (this.#channel.failure === undefined) this.#withdraw ??= this.#store.mender.addDonor(this);
  }

  fetch(request: RecordRequest): Promise<Buffer | undefined> {
    const id = ++this.#lastId;
    return new Promise((resolve) => {
      // Silence must not pass for "I lack it", or the peer could be sent damage in place of its own record.
      const cancelTimer = this.#store.runtime.clock.after(ANSWER_MS_MAX, () =>
        this.#channel.close(
          new ReplicationError(`the peer did not send a record within ${ANSWER_MS_MAX} ms`),
        ),
      );
      this.#waiting.set(id, (record) => {
        this.#waiting.delete(id);
        cancelTimer();
        resolve(record);
      });
      this.#channel.send({ fetch: { id, ...request } });
    });
  }

  #answer({ id, vbucket, seqno, log, head }: Bodies['fetch']): void {
    const { vbuckets, mender } = this.#store;
    if (vbucket >= vbuckets.length || seqno < 1 || !log || !isWholeFailoverLog(log))
      throw malformed('a request that names no record');
    void mender
      .give({ vbucket, seqno, log, head: Buffer.from(head) })
      .then((record = NO_RECORD) => this.#channel.send({ fetched: { id, record } }));
  }
}
