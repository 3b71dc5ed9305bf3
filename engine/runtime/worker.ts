/** The worker thread's entry. It is sent one job at a time. */
import { parentPort } from 'node:worker_threads';
import { blockingDisk } from '../../wal/io/node-disk.js';
import { runJobOn } from './jobs.js';
import { type JobReply, type JobRequest, packError } from './worker-messages.js';

const port = parentPort!;

port.on('message', async ({ name, input, stamps }: JobRequest) => {
  const reply: JobReply = await runJobOn(blockingDisk, name, input, stamps).then(
    (output) => ({ output }),
    (error: Error) => ({ error: packError(error) }),
  );
  port.postMessage(reply);
});
