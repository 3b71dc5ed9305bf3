// Loaded into a node. It reaches other nodes through the proxy on the port in the URL's query, and
// first sends that the port that it wants.
import { tcpNetwork } from '../../../dist/engine/replication/tcp.js';

const proxyPort = Number(new URL(import.meta.url).search.slice(1));
const { dial } = tcpNetwork;

tcpNetwork.dial = ({ port }) => {
  const wire = dial({ host: '127.0.0.1', port: proxyPort });
  wire.write(Buffer.from([port >> 8, port & 0xff]));
  return wire;
};
