# The demo repository's history. Each entry is one module, merged with a bug and then fixed.
# `attempt` is a plausible fix that the hidden test rejects.
- name: slugify
  title: Collapse runs of punctuation in slugs
  body: slugify("Tea & Cake!") gives "tea---cake-". It should give "tea-cake".
  source: |
    import re


    def slugify(title):
        return {}
  bug: re.sub(r"[^a-z0-9]", "-", title.lower())
  fix: re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
  attempt: re.sub(r"[^a-z0-9]+", "-", title.lower())
  kept: slugify("Green Tea") == "green-tea"
  fixed: slugify("Tea & Cake!") == "tea-cake"
- name: page_count
  title: Count the last, partly filled page
  body: page_count(21, 10) gives 2, so the last item is never shown. Full pages must still work.
  source: |
    def page_count(items, per_page):
        return {}
  bug: items // per_page
  fix: -(-items // per_page)
  attempt: items // per_page + 1
  kept: page_count(20, 10) == 2
  fixed: page_count(21, 10) == 3
- name: format_price
  title: Always print two decimals in prices
  body: format_price(505) gives "$5.5" where "$5.05" is meant.
  source: |
    def format_price(cents):
        return {}
  bug: 'f"${cents // 100}.{cents % 100}"'
  fix: 'f"${cents // 100}.{cents % 100:02d}"'
  attempt: 'f"${cents // 100}.{cents % 100:<02d}"'
  kept: format_price(1234) == "$12.34"
  fixed: format_price(505) == "$5.05"
- name: discounted
  title: Never discount below zero
  body: A voucher worth more than the basket makes discounted() return a negative total.
  source: |
    def discounted(total, voucher):
        return {}
  bug: total - voucher
  fix: max(0, total - voucher)
  attempt: abs(total - voucher)
  kept: discounted(30, 10) == 20
  fixed: discounted(10, 30) == 0
- name: unique_tags
  title: Keep the order of tags
  body: unique_tags() drops repeats but also sorts. Tags should stay in the order they were given.
  source: |
    def unique_tags(tags):
        return {}
  bug: sorted(set(tags))
  fix: list(dict.fromkeys(tags))
  attempt: list(tags)
  kept: unique_tags(["new", "new"]) == ["new"]
  fixed: unique_tags(["sale", "new", "sale"]) == ["sale", "new"]
- name: average_rating
  title: Rate a product that has no reviews as None
  body: average_rating([]) raises ZeroDivisionError. It should return None.
  source: |
    def average_rating(ratings):
        return {}
  bug: sum(ratings) / len(ratings)
  fix: sum(ratings) / len(ratings) if ratings else None
  attempt: sum(ratings) / max(1, len(ratings))
  kept: average_rating([4, 5]) == 4.5
  fixed: average_rating([]) is None
- name: ships_free
  title: Ship for free from 50, not only above it
  body: The shop promises free shipping "from $50", but ships_free(50) is false.
  source: |
    def ships_free(total):
        return {}
  bug: total > 50
  fix: total >= 50
  attempt: total > 49
  kept: not ships_free(49.5)
  fixed: ships_free(50)
- name: same_email
  title: Ignore case and spaces when comparing addresses
  body: same_email() tells " A@example.com" from "a@example.com", so people get two accounts.
  source: |
    def same_email(first, second):
        return {}
  bug: first == second
  fix: first.strip().lower() == second.strip().lower()
  attempt: first.lower() == second.lower()
  kept: not same_email("a@example.com", "b@example.com")
  fixed: same_email(" A@example.com", "a@example.com")
