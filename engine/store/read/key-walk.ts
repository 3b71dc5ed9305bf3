/** A walk over all documents, a vBucket at a time, in the order of their keys' hashes. */
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { Calls } from '../calls.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { SecondTry } from '../keys/mending.js';
import type { VBucket } from '../keys/vbucket.js';
import { FoundRecord } from './found-record.js';
import type { RecordReader } from './record-reader.js';

interface KeyWalkDeps {
  calls: Calls;
  pacer: Pacer;
  loader: LookupLoader;
  reader: RecordReader;
  secondTry: SecondTry;
}

/** A key keeps its hash wherever its record goes, so a document that is there throughout is visited once. */
export class KeyWalk {
  readonly #deps: KeyWalkDeps;
  readonly #vbuckets: readonly VBucket[];
  readonly #accepts: (record: FoundRecord) => boolean;
  #index: number = 0;
  #hash: number = -Infinity;
  /** The records with that hash that have yet to be looked at. Undefined if they have to be read. */
  #group: (FoundRecord | Error)[] | undefined = [];
  /** Those that have been looked at, in case the group has to be read again. */
  #passed: FoundRecord[] = [];

  constructor(
    deps: KeyWalkDeps,
    vbuckets: readonly VBucket[],
    accepts: (record: FoundRecord) => boolean,
  ) {
    this.#deps = deps;
    this.#vbuckets = vbuckets;
    this.#accepts = accepts;
  }

  /** The next document, or undefined at the end. After a promise, it must be asked again. */
  next(): FoundRecord | undefined | Promise<void> {
    const { calls, pacer, loader, reader } = this.#deps;
    calls.checkOpen();
    while (this.#index < this.#vbuckets.length) {
      const vbucket = this.#vbuckets[this.#index]!;
      const found = this.#group?.pop();
      if (found instanceof Error) {
        const mended = this.#deps.secondTry.after(found);
        this.#group = undefined;
        return mended;
      }
      if (found !== undefined) {
        if (!found.isUsable) this.#group = undefined;
        else if (this.#isNew(found) && this.#accepts(found)) return found;
        continue;
      }
      const pause = pacer.pause();
      if (pause !== undefined) return pause;
      const lookup = loader.lookupOf(vbucket);
      if (lookup === undefined) return loader.load(vbucket);
      if (this.#group !== undefined) {
        this.#hash = lookup.hashAbove(this.#hash) ?? -Infinity;
        this.#passed.length = 0;
        if (this.#hash === -Infinity) {
          this.#index++;
          continue;
        }
      }
      const group = reader.withHash(vbucket, this.#hash);
      if (group instanceof Promise)
        return calls.finishBeforeClose(group.then((read) => void (this.#group = read)));
      this.#group = group;
    }
    return undefined;
  }

  /** If `visit` gives a promise, the walk waits for it. */
  async forEach(visit: (found: FoundRecord) => Promise<void> | void): Promise<void> {
    for (let step = this.next(); step !== undefined; step = this.next()) {
      const wait = step instanceof FoundRecord ? visit(step) : step;
      if (wait !== undefined) await wait;
    }
  }

  #isNew(found: FoundRecord): boolean {
    const isPassed = this.#passed.some(
      ({ collectionId, key }) => collectionId === found.collectionId && key === found.key,
    );
    this.#passed.push(found);
    return !isPassed;
  }
}
