import { basename } from 'node:path';
import { formatCas } from '../../format/cas.js';
import type { Store } from '../store/store.js';
import { DurabilityLevel } from '../store/durability-level.js';
import type { StagedRecord, WriteControls } from '../store/task.js';
import { checkBoolean, checkDurabilityLevel, checkMilliseconds } from './arguments.js';
import type { WriteOptions } from './options.js';
import { type MutationResult, MutationToken } from './results.js';

/** What a bucket's handles share: the store, and the defaults that it was opened with. */
export class BucketContext {
  readonly store: Store;
  readonly name: string;
  readonly #defaults: WriteControls;

  constructor(store: Store, waitIfBusy: boolean) {
    this.store = store;
    this.name = basename(store.state.place.folder);
    this.#defaults = {
      level: store.state.settings.durabilityLevel,
      waitIfBusy,
      timeoutMs: undefined,
    };
  }

  controls({ durabilityLevel, waitIfBusy, timeout }: WriteOptions): WriteControls {
    const defaults = this.#defaults;
    if (durabilityLevel === undefined && waitIfBusy === undefined && timeout === undefined)
      return defaults;
    return {
      level: Math.max(
        defaults.level,
        checkDurabilityLevel(durabilityLevel ?? DurabilityLevel.None),
      ),
      waitIfBusy: checkBoolean('waitIfBusy', waitIfBusy, defaults.waitIfBusy),
      // As in the SDK, 0 asks for the default.
      timeoutMs: checkMilliseconds('timeout', timeout ?? 0) || undefined,
    };
  }

  readonly mutationResult = (record: StagedRecord, created: boolean): MutationResult => ({
    cas: formatCas(record.casSeconds, record.casNanos),
    rev: record.rev,
    seqno: record.seqno,
    token: new MutationToken(this.name, record.vbucket, record.owner!.uuid, record.seqno),
    created,
  });
}
