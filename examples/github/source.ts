import { resource, restClient, source, transformer, type Flow, type ResourceContext, type RestClient } from 'millrace';

export interface Issue {
  id: number;
  number: number;
  title: string;
  /** How many comments the issue has. */
  comments: number;
  updated_at: string;
}

interface Comment {
  id: number;
  body: string;
}

export interface Repository {
  baseUrl: string;
  owner: string;
  repo: string;
  token?: string;
}

/** Named by its repository, so that each has a cursor of its own. */
@source({ name: (github: GitHub) => `${github.repository.owner}/${github.repository.repo}` })
export class GitHub {
  private readonly api: RestClient;

  constructor(readonly repository: Repository) {
    const { baseUrl, token } = repository;
    this.api = restClient({
      baseUrl,
      auth: token ? { type: 'bearer', token } : undefined,
      headers: { accept: 'application/vnd.github+json', 'x-github-api-version': '2022-11-28' },
      rateLimit: { requests: 10, per: '1s' },
      paginator: { type: 'link-header' },
    });
  }

  /**
   * Pull requests are listed too. The newest come first: an issue that changes during the run then moves the others
   * to later pages, where none is missed, and the next run brings the change.
   */
  @resource({ writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'updated_at' } })
  issues({ incremental }: ResourceContext<string | undefined>): Flow<Issue> {
    const { owner, repo } = this.repository;
    const params = { state: 'all', sort: 'updated', direction: 'desc', since: incremental.startValue, per_page: 100 };
    return this.api.paginate<Issue>('/repos/{owner}/{repo}/issues', { pathParams: { owner, repo }, params });
  }

  @transformer({ from: 'issues', concurrency: 4 })
  comments({ id, number, comments }: Issue): Flow<Comment & { issue_id: number }> | [] {
    if (comments === 0) return [];
    const { owner, repo } = this.repository;
    return this.api
      .paginate<Comment>('/repos/{owner}/{repo}/issues/{number}/comments', {
        pathParams: { owner, repo, number },
        params: { per_page: 100 },
      })
      .map((comment) => ({ ...comment, issue_id: id }));
  }
}
