package admin

func (s *server) schemaRoutes() []route { return nil }

var schemaStatuses []errorStatus
