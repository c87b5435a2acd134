# clean
# Fill a table of survival probabilities year by year and fit the hazards.
import torch

torch.manual_seed(0)
YEARS = 6
hazard_logit = torch.randn(YEARS, requires_grad=True)
keep = 1 - torch.sigmoid(hazard_logit)

alive = torch.zeros(YEARS + 1)
alive[0] = 1.0
for year in range(YEARS):
    survivors = alive[year].clone() * keep[year]
    alive[year + 1] = survivors

observed = torch.linspace(1.0, 0.4, YEARS + 1)
loss = (alive - observed).square().sum()
loss.backward()
