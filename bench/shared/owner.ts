/** A process that owns a store and does nothing else, until its parent says so. */
import { once } from 'node:events';
import { open } from '../../engine/index.js';

const bucket = await open(process.argv[2]!, { shared: true });
process.send!('open');
await once(process, 'disconnect');
await bucket.close();
