/** One of the three machines: its disk, and the process that has its folder in one role or another. */
import { Bucket } from '../../../engine/api/bucket.js';
import { BucketContext } from '../../../engine/api/bucket-context.js';
import { Route } from '../../../engine/api/route.js';
import type { ReplicaNode } from '../../../engine/replication/replica-node.js';
import { ReplicaSet } from '../../../engine/replication/replica-set.js';
import type { Store } from '../../../engine/store/index.js';
import { BLANK_IMAGE, type Image } from '../machine/image.js';
import type { Reign } from './ledger.js';
import type { Process } from './process.js';

/** An active copy that is open. */
export interface Active {
  process: Process;
  bucket: Bucket;
  reign: Reign;
}

export class Host {
  readonly id: number;
  /** Undefined while it is down. */
  process: Process | undefined;
  active: Active | undefined;
  node: ReplicaNode | undefined;
  /** What the next process starts from. */
  image: Image = BLANK_IMAGE;
  /** It went down in a way that may have lost its writes below this level. */
  lostBelow: number = 0;
  /** It lost them as the active copy. */
  lostAsActive: boolean = false;

  constructor(id: number) {
    this.id = id;
  }

  get address(): string {
    return `settle://127.0.0.1:${this.id + 1}`;
  }

  toString(): string {
    return `copy ${'ABC'[this.id]}`;
  }
}

/** Lets a replica's store be read as any other. */
export function bucketOver(store: Store): Bucket {
  return new Bucket(Route.to(new BucketContext(store, new ReplicaSet(store, []), false)));
}
