// Loaded into a node. A planted bug: it goes on serving until etcd tells it that its lease has ended.
import { Lease } from '../../../dist/engine/cluster/lease.js';

Object.defineProperty(Lease.prototype, 'isHeld', {
  get() {
    return !this.hasEnded;
  },
});
