/** What a snapshot and a transaction have in common as readers. */
import { UnsupportedOperationError } from '../../../format/errors.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { VBucketInfo } from '../keys/vbucket.js';
import type { KeyStream } from '../order/key-cursor.js';
import type { FoundRecord, Later } from '../read/found-record.js';
import type { ReadView } from '../read/read-view.js';
import { Reader, type Traversal } from '../read/reader.js';
import type { StoredRecord } from '../read/stored-record.js';
import { OverlaidKeys, type Overlay, OverlayOrder } from './overlay.js';

export interface IsolatedReaderDeps {
  pacer: Pacer;
  catalog: LiveCatalog;
  vbuckets: readonly VBucketInfo[];
  view: ReadView;
}

export abstract class IsolatedReader<Deps extends IsolatedReaderDeps> extends Reader {
  protected readonly deps: Deps;
  protected abstract readonly overlay: Overlay;
  /** By space. */
  #orders: Map<number, OverlayOrder> | undefined;

  constructor(deps: Deps) {
    super(deps.vbuckets);
    this.deps = deps;
  }

  fetch<Result>(
    found: FoundRecord,
    use: (record: StoredRecord, cas: string) => Result,
  ): Later<Result> {
    return this.deps.view.fetch(found, use);
  }

  casOf(found: FoundRecord): string {
    return this.deps.view.casOf(found);
  }

  protected withOverlay(stored: KeyStream, traversal: Traversal): KeyStream {
    const orders = (this.#orders ??= new Map());
    if (!orders.has(traversal.space))
      orders.set(traversal.space, new OverlayOrder(this.deps.pacer, this.overlay, traversal));
    return new OverlaidKeys(stored, orders.get(traversal.space)!, traversal);
  }

  protected getDeleted(): never {
    throw new UnsupportedOperationError(
      'accessDeleted reads no tombstone in a snapshot or a transaction',
    );
  }
}

export function documentId(collectionId: number, key: string): string {
  return `${collectionId}/${key}`;
}
