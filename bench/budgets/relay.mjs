// Destinations behind a relay on loopback, which counts what passes through it.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { server, startServers } from '../../test/services/support/servers.mjs';

const SERVERS = { postgres: 'postgres', clickhouse: 'clickhouse', iceberg: 'seaweedfs', files: 'minio' };

/** Gives the URL of a relay to `url`. A request is whatever a client sends until its server next answers. */
async function startRelay(url, traffic) {
  const relayed = new URL(url);
  const { hostname, port } = relayed;
  const relay = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: hostname, port: Number(port), noDelay: true });
    let isAnswered = true;
    client.on('data', ({ length }) => {
      traffic.sentBytes += length;
      if (isAnswered) traffic.requests++;
      isAnswered = false;
    });
    upstream.on('data', ({ length }) => {
      traffic.receivedBytes += length;
      isAnswered = true;
    });
    client.on('error', () => upstream.destroy());
    upstream.on('error', () => client.destroy());
    client.pipe(upstream).pipe(client);
  });
  await once(relay.listen(0, '127.0.0.1').unref(), 'listening');
  relayed.port = relay.address().port;
  return relayed.href.replace(/\/$/, '');
}

async function relayOptions(name, traffic) {
  if (name === 'duckdb') return 'out.duckdb';
  const address = server(SERVERS[name]);
  if (name === 'postgres') return startRelay(address.url, traffic);
  if (name === 'clickhouse') return { ...address, url: await startRelay(address.url, traffic) };
  const credentials = { ...address.credentials, endpoint: await startRelay(address.credentials.endpoint, traffic) };
  if (name === 'files') return { bucketUrl: `s3://${address.bucket}/bench`, credentials };
  return { ...address, credentials, catalogUrl: await startRelay(address.catalogUrl, traffic) };
}

/** Starts the destination's server. `options` go to the function of the destination's name. */
export async function openDestination(name) {
  const { stop } = await startServers(SERVERS[name] ? [SERVERS[name]] : []);
  const traffic = { requests: 0, sentBytes: 0, receivedBytes: 0 };
  return { name, options: await relayOptions(name, traffic), traffic, stop };
}
