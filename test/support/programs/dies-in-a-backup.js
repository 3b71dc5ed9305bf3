// Loaded into a node. It dies as it sends the second piece of a backup, when every shard has been pinned.
import { Failpoint, onReaching } from '../../../dist/wal/tasks/failpoints.js';

let pieces = 0;
onReaching(Failpoint.PeerSend, ({ message }) => {
  if (message.readReply !== undefined && ++pieces === 2) process.kill(process.pid, 'SIGKILL');
});
