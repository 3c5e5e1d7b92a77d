// Two of GitHub's endpoints on this machine, with made-up data and very short pages.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

const PAGE_SIZE = 2;

export async function startStandIn() {
  const issues = [
    {
      id: 903,
      number: 3,
      title: 'Document the flags',
      updated_at: '2025-05-09T07:00:00Z',
      labels: [{ name: 'docs' }],
      comments: [] as string[],
    },
    {
      id: 902,
      number: 2,
      title: 'Crash on empty input',
      updated_at: '2025-05-06T12:30:00Z',
      labels: [{ name: 'bug' }],
      comments: ['Seen here too.', 'Which version?', 'Fixed.'],
    },
    {
      id: 901,
      number: 1,
      title: 'Support Windows',
      updated_at: '2025-05-02T18:10:00Z',
      labels: [],
      comments: ['Planned.'],
    },
  ];
  const requests: string[] = [];

  function listAt({ pathname, searchParams }: URL): object[] | undefined {
    const changed = issues.filter((issue) => issue.updated_at >= (searchParams.get('since') ?? ''));
    if (pathname.endsWith('/issues')) return changed.map((issue) => ({ ...issue, comments: issue.comments.length }));
    const issue = issues.find(({ number }) => pathname.endsWith(`/issues/${number}/comments`));
    return issue?.comments.map((body, at) => ({ id: issue.id * 100 + at, body }));
  }

  const server = createServer((request, response) => {
    const url = new URL(request.url ?? '/', `http://${request.headers.host}`);
    requests.push(url.pathname + url.search);
    const list = listAt(url);
    if (!list) return void response.writeHead(404).end();
    const page = Number(url.searchParams.get('page') ?? 1);
    url.searchParams.set('page', String(page + 1));
    if (page * PAGE_SIZE < list.length) response.setHeader('link', `<${url.href}>; rel="next"`);
    response.end(JSON.stringify(list.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    issues,
    requests,
    stop: () => server.close().closeAllConnections(),
  };
}
