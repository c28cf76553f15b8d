package admin

func (s *server) compactionRoutes() []route { return nil }
