/** The thread of `asker.ts`. It answers each question, with undefined if no owner has. */
import { workerData } from 'node:worker_threads';
import type { AskerData } from './asker.js';
import type { Channel } from './channel.js';
import { dial } from './handshake.js';
import { FromOwner } from './protocol.js';

const { folder, port, answers } = workerData as AskerData;
let channel: Channel | undefined;

async function ask(question: Uint8Array): Promise<Uint8Array | undefined> {
  if (channel?.isClosed !== false)
    channel = (await dial(folder, { waitIfBusy: false, isBucket: false }))?.channel;
  channel?.send(Buffer.from(question));
  for (;;) {
    const frame = await channel?.receive();
    if (frame?.next() !== FromOwner.Beat) return frame && new Uint8Array(frame.bytes);
  }
}

port.on('message', async (question: Uint8Array) => {
  port.postMessage(await ask(question).catch(() => undefined));
  Atomics.add(answers, 0, 1);
  Atomics.notify(answers, 0);
});
