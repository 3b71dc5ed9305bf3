/**
 * Gives an index the entries of the documents that are there already, while writes go on. They go
 * through the log like those of any write, so the later of two changes to an entry always wins. A
 * read-only store has no writes, and keeps them in memory alone.
 *
 * Invariant: a document's entries are read and staged in one tick, in which no write to it is under way.
 * Any write that is staged later logs its own.
 */
import { INDEX_SPACE_BIT } from '../../../format/order/index-entry.js';
import { RecordKind } from '../../../format/record.js';
import type { Tallies } from '../../../format/summary.js';
import type { Clock } from '../../../wal/io/clock.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { Cancellation } from '../../../wal/tasks/cancellation.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { KeyStates } from '../keys/key-states.js';
import type { KeyOrder } from '../order/key-order.js';
import { type LiveIndex, type LiveIndexes, NO_SPACE } from '../order/live-indexes.js';
import type { ReadView } from '../read/read-view.js';
import { rangeOfPrefix } from '../order/key-cursor.js';
import type { Role } from '../role.js';
import { checkedTuples, entriesRecord, EntryList } from '../write/entry-list.js';
import type { Watchers } from '../write/publisher.js';
import { PLAIN_WRITE, type StagedRecord, WriteOp } from '../write/write-op.js';
import type { WritePath } from '../write/write-path.js';
import type { SecondTry } from '../keys/mending.js';

const KEYS_PER_STEP: number = 1024;
const STEP_MS: number = 3;
/** A write that waits for replicas since a crash has no deadline of its own. */
const RECOMMIT_WAIT_MS: number = 10_000;
const STEP_BYTES: number = 1024 * 1024;
/** In place of a commit number, for entries that no record has. */
const NEVER_CHECKPOINTED: number = Infinity;

interface Gathered {
  entries: Buffer;
  /** What the next of the keys waits for. */
  loading: Promise<void> | undefined;
}

export interface IndexProgress {
  doneDocuments: number;
  totalDocuments: number;
}

export interface IndexFillerDeps {
  clock: Clock;
  pacer: Pacer;
  role: Role;
  versions: Versions;
  tallies: Tallies;
  states: KeyStates;
  order: KeyOrder;
  indexes: LiveIndexes;
  view: ReadView;
  path: WritePath;
  watchers: Watchers;
}

export class IndexFiller {
  readonly #deps: IndexFillerDeps;
  readonly #index: LiveIndex;
  readonly #cancellation: Cancellation;
  readonly #onProgress: ((progress: IndexProgress) => void) | undefined;
  readonly #list: EntryList = new EntryList();

  #secondTry: SecondTry | undefined;

  constructor(
    deps: IndexFillerDeps,
    index: LiveIndex,
    cancellation: Cancellation,
    onProgress?: (progress: IndexProgress) => void,
  ) {
    this.#deps = deps;
    this.#index = index;
    this.#cancellation = cancellation;
    this.#onProgress = onProgress;
  }

  /** Ends when the index is filled, or has been dropped. It starts again if the runs are lost meanwhile. */
  async run(): Promise<void> {
    const { role, versions, order, indexes, path } = this.#deps;
    const index = this.#index;
    try {
      while (!index.isFilled && !index.isDropped) {
        if (!role.isReadOnly) await this.#cancellation.waitFor(path.begin());
        const space = INDEX_SPACE_BIT + ((await versions.newFileId()) % INDEX_SPACE_BIT);
        // While the runs are gone, a checkpoint keeps no entries.
        for (let wait; (wait = order.sources()) instanceof Promise;)
          await this.#cancellation.waitFor(wait);
        indexes.refresh();
        index.space = space;
        await this.#fill(space);
        index.isFilled = this.#isCurrent(space);
      }
    } catch (error) {
      index.space = NO_SPACE;
      throw error;
    }
  }

  async #fill(space: number): Promise<void> {
    const { states, watchers } = this.#deps;
    const { collectionId } = this.#index;
    // These were staged without this index, and the cursor may pass their keys.
    const underWay = states.beingWrittenIn(collectionId);
    const earlier = new Set(underWay.map(({ indexing }) => indexing)).add(undefined);
    const late = new Set(underWay.map(({ key }) => key));
    // A key that is written without a break would never be found at rest.
    const noteWritten = ({ state }: StagedRecord): void => {
      if (state!.collectionId === collectionId && !earlier.has(state!.indexing))
        late.delete(state!.key);
    };
    watchers.add(noteWritten);
    try {
      await this.#fillInOrder(space, late);
      await this.#fillLate(space, late);
    } finally {
      watchers.delete(noteWritten);
    }
    this.#report(Infinity);
  }

  async #fillInOrder(space: number, late: Set<string>): Promise<void> {
    const range = rangeOfPrefix('');
    const cursor = this.#deps.view.keys({ space: this.#index.collectionId, range, reverse: false });
    this.#report(0);
    for (let hasEnded = false, done = 0; !hasEnded && this.#isCurrent(space);) {
      const keys: string[] = [];
      while (!hasEnded && keys.length < KEYS_PER_STEP) {
        const step = cursor.advance();
        const { bytes, keyAt, keyLength } = cursor;
        if (step instanceof Promise) await this.#cancellation.waitFor(step);
        else if (step === 'end') hasEnded = true;
        else if (step === 'more') break;
        else keys.push(bytes.toString('utf8', keyAt, keyAt + keyLength));
      }
      done += keys.length;
      await this.#add(space, keys, late);
      if (!hasEnded) this.#report(done);
    }
  }

  async #fillLate(space: number, late: Set<string>): Promise<void> {
    const { clock, view, path } = this.#deps;
    const patienceEndMs = clock.monotonic() + RECOMMIT_WAIT_MS;
    while (late.size > 0 && this.#isCurrent(space)) {
      if (clock.monotonic() > patienceEndMs)
        view.checkNoRecommitIn(({ id }) => id === this.#index.collectionId);
      await path.progress();
      const keys = [...late];
      late.clear();
      await this.#add(space, keys, late);
    }
  }

  async #add(space: number, keys: string[], late: Set<string>): Promise<void> {
    const { role, path } = this.#deps;
    do {
      this.#cancellation.check();
      if (role.isReadOnly) await this.#remember(space, keys, late);
      else await path.queue.submit(new FillStep((op) => this.#stage(op, space, keys, late)));
    } while (keys.length > 0 && this.#isCurrent(space));
  }

  #report(done: number): void {
    const totalDocuments = this.#deps.tallies.of(this.#index.collectionId).documents;
    this.#onProgress?.({ doneDocuments: Math.min(done, totalDocuments), totalDocuments });
  }

  /** Takes as many of `keys` as a step allows. Those that are being written go to `late`. */
  #gather(space: number, keys: string[], late: Set<string>): Gathered {
    const { clock, view } = this.#deps;
    const index = this.#index;
    const list = this.#list;
    const endMs = clock.monotonic() + STEP_MS;
    let loading: Promise<void> | undefined;
    let taken = 0;
    for (; taken < keys.length && this.#isCurrent(space); taken++) {
      if (taken > 0 && (list.length >= STEP_BYTES || clock.monotonic() > endMs)) break;
      const key = keys[taken]!;
      if (view.isBeingWritten(index.collectionId, key)) {
        late.add(key);
        continue;
      }
      const content = this.#contentOf(key);
      if (content instanceof Promise) {
        loading = content;
        break;
      }
      for (const tuple of checkedTuples(index, content, key)) list.add(index, tuple, key, false);
    }
    keys.splice(0, taken);
    return { entries: list.take(), loading };
  }

  /** Undefined unless the key has a JSON document. After a promise, it must be asked again. */
  #contentOf(key: string): unknown {
    const { view } = this.#deps;
    try {
      const found = view.currentNow(this.#index.collectionId, key);
      if (found instanceof Promise) return found;
      return found?.kind === RecordKind.Mutation ? view.jsonOf(found) : undefined;
    } catch (error) {
      return (this.#secondTry ??= view.secondTry()).after(error);
    }
  }

  async #remember(space: number, keys: string[], late: Set<string>): Promise<void> {
    const { order, pacer } = this.#deps;
    const { entries, loading } = this.#gather(space, keys, late);
    order.entriesChanged(entries, NEVER_CHECKPOINTED);
    await (loading ?? pacer.pause());
  }

  #stage(op: WriteOp, space: number, keys: string[], late: Set<string>): void {
    const { order, path } = this.#deps;
    const { entries, loading } = this.#gather(space, keys, late);
    const end = (): void => path.queue.succeed(op, loading);
    // A load that fails then fails the step, unless the step has failed first.
    loading?.catch(() => undefined);
    if (entries.length === 0) return end();
    const record = entriesRecord(op, entries);
    record.handOver = () => {
      order.entriesChanged(entries, record.commit);
      end();
    };
    path.stage(record, entries, entries);
  }

  #isCurrent(space: number): boolean {
    this.#deps.indexes.refresh();
    return this.#index.space === space && !this.#index.isDropped;
  }
}

class FillStep extends WriteOp<void> {
  readonly #stage: (op: WriteOp) => void;

  constructor(stage: (op: WriteOp) => void) {
    super(PLAIN_WRITE);
    this.#stage = stage;
  }

  attempt(): void {
    this.#stage(this);
  }
}
